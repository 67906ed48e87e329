"""The commands. Each defines `define_flags` and `run_command`. Only the latter imports JAX."""
