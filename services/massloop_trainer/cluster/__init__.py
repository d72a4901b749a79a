"""Training as a Kubernetes Job."""
