"""Trial execution: shared stages, vmap and sharding, checkpoints and scheduling."""
