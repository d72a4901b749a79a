"""An index that follows the log, so that no page replays it."""
