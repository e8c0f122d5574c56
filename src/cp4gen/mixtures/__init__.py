"""From ensembles to Gaussian mixtures."""
