"""Searches for the rewrites that make a target accept a TFLite graph."""
