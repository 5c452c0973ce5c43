"""Shows a run on the terminal as it goes."""
