"""Writing files safely, and the stored formats."""
