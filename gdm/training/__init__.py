"""Fitting and evaluating a model with scikit-learn."""
