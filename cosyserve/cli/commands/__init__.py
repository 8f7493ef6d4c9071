"""One module for each command. Each has `add_flags` and `run`, and imports torch only in `run`."""
