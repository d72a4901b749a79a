"""Every interval, test and score that a command or a page shows. Each is computed here alone."""
