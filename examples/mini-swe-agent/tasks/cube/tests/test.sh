if [ "$(python3 -I cube.py)" = 64 ]; then echo 1; else echo 0; fi > "$REWARD_DIR/reward.txt"
