if [ "$(python3 -I minus.py)" = 57 ]; then echo 1; else echo 0; fi > "$REWARD_DIR/reward.txt"
