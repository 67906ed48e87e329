"""Using a saved model in bounded memory: prediction, sampling, imputation and likelihood."""
