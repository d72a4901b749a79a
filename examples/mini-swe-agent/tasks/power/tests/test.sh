if [ "$(python3 -I power.py)" = 256 ]; then echo 1; else echo 0; fi > "$REWARD_DIR/reward.txt"
