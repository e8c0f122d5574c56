"""The terminal: flags, printing, and one file for each command."""
