"""Where the datasets come from: downloads, the paper's tables, simulations, users' tables."""
