"""massloop beside gepa and DSPy, at equal tokens: make peers DATA=FOLDER

docs/results.md has the method.
"""
