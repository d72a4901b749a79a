"""Tasks, workflows, contracts, episodes, verdicts and settings: data with no I/O."""
