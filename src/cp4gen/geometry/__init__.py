"""Unions of ellipsoids: membership, volume, optimisation and drawing."""
