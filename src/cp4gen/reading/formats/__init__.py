"""One module for each format: what it declares, and its values as a `LongForm` or as `Cases`."""
