"""Judges the zoo's labelled models and damaged copies of them, to show where the default limits belong."""
