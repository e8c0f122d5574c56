"""Auto's learned score: its pieces, fit, loss and choice."""
