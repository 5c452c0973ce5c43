"""Rewrites of a TFLite graph that keep its results."""
