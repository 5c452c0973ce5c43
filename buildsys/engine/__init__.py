"""Decides what is stale, runs actions through the cache, and fills the build folder."""
