"""Pure functions of one model. The first axis of every batch indexes its rows."""
