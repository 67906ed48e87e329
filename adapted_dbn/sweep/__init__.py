"""Hyperparameter search: grids, selection, finalization and evaluation of the winners."""
