"""Users' files and labelled objects as cases. In the order that data flows:

- `ensemble_files` (files) and `labelled` (objects given to a predictor) are the ways in.
- `sources` opens each source. `tables` reads text, with `table_layout`, `cells` and `dates`.
- `table_fields` (with `table_roles` and `hubverse`) and `netcdf_fields` flatten it to `fields`.
- `assembly` lays a field out as (cases, members, d), and `matching` finds the observations,
  with `valid_times`.
- npz and npy files are laid out already: `array_files`, then `array_cases`.

`names` and `labels` say when two names or labels are the same. `labelled_points` matches query
points to regions, and `probabilities` holds the files of `classify`.
"""
