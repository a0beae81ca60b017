"""The run folder: its schemas, atomic writes and reading."""
