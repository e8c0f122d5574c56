"""Conformal classification and regression, from probabilities and point predictions."""
