"""Writes the programs and the README with which a built model is run on its target."""
