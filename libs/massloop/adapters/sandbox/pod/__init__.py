"""A Kubernetes pod for each workspace. `choice` is the way in, and `inside` runs in the pod."""
