"""The `Density` method: level sets of a model's own conditional density."""
