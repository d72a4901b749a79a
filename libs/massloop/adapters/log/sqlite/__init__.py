"""The event log in one SQLite file, shared by the threads and processes of one machine."""
