"""What vLLM imports. This folder goes on its PYTHONPATH."""
