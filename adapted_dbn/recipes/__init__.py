"""Every default that depends on the data. `data_kind` selects a recipe, and sizes set budgets."""
