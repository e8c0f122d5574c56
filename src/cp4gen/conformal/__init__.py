"""The rank rule, and what is calibrated with it."""
