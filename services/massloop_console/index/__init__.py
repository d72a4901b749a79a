"""A cache of the fold that follows the log, so that no page folds it again."""
