"""Grids as lazy cases: `sources` says which are fields, `stacks` lays out each variable,
`matching` finds its observations and its place on a predictor's grid, and `assembly` joins them.
"""
