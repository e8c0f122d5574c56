"""Band on whole fields, on Dask. A case is a start, and a layer is one variable, lead and level.

- `sources` opens grids and says which are fields, and `stacks` lays a variable out lazily.
- `matching` pairs a stack with its observations, and with a predictor's grid.
- `blocks` runs Band's per-value functions over chunks, and `tallies` counts their scores.
- `learning` makes a `fit` from a `history` and calibrates it, and `issuing` predicts.
- `route` has the ways in, for `Band` and the commands.
"""
