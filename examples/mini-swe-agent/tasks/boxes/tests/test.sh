if [ "$(python3 -I boxes.py)" = 117 ]; then echo 1; else echo 0; fi > "$REWARD_DIR/reward.txt"
