if [ "$(python3 -I area.py)" = 60 ]; then echo 1; else echo 0; fi > "$REWARD_DIR/reward.txt"
