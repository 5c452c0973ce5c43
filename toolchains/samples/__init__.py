"""Chooses samples and prepares them for a model."""
