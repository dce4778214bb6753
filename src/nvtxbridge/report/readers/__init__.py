"""A module per input format. Each yields the file's processes."""
