"""Decides from the measurements whether a variant passes, and gives advice if it does not. These are pure functions."""
