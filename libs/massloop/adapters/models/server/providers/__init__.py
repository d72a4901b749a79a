"""What each provider does its own way. Everything else speaks chat completions."""
