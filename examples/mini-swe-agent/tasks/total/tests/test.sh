if [ "$(python3 -I total.py)" = 59 ]; then echo 1; else echo 0; fi > "$REWARD_DIR/reward.txt"
