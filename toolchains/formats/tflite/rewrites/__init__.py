"""Rewrites of a TFLite graph that keep its results, and the search for those that a target needs."""
