"""Looking after a home or a deployment: backups, clean-ups and secrets."""
