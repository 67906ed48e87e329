"""The results store, its tables and their statistics."""
