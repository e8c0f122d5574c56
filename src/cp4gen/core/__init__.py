"""What every other folder stands on: cases, sets, checks, limits and compiled kernels."""
