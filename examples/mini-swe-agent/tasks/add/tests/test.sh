if [ "$(python3 -I add.py)" = 42 ]; then echo 1; else echo 0; fi > "$REWARD_DIR/reward.txt"
