"""Events, and the reducer that applies them. It knows no strategy, prompt or ranking."""
