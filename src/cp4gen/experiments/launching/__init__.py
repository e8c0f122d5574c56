"""Running jobs, on Slurm or on this machine, and telling their states."""
