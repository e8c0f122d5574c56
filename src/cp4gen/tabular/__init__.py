"""From a table to sets in one call: the generator for small tables, and the regressor."""
