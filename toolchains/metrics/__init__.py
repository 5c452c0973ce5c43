"""Measures how well a built model matches its source and the labels. This package applies no thresholds."""
