"""The model file: its current format, its stored keys, and migrations from older formats."""
