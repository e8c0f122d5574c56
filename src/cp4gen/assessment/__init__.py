"""Trying a predictor on later cases, on a replay of the past, and against the laws."""
