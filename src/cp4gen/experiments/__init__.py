"""What a run stands on: dataset sources, the generator cache, results and launching."""
