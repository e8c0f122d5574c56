"""Band: a predictive distribution for each value, and the bands and quantiles made from it."""
