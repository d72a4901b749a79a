"""The Kubernetes API, for training Jobs and the pods that commands run in."""
