"""The scikit-learn estimators, which train through the same pipeline as a grid."""
