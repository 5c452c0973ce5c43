"""Measures; applies no thresholds."""
