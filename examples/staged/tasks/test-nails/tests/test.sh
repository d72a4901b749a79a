if [ "$(python -I sum.py)" = 65 ]; then echo 1; else echo 0; fi > "$REWARD_DIR/reward.txt"
