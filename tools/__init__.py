"""For maintainers. Nothing here is shipped."""
