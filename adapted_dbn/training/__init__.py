"""Pure functions of one trial: pretraining and fine-tuning as compiled loops over batches."""
