"""The methods and fits by name, for the commands and for opening saved files."""
