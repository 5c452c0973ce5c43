"""Qualcomm's Hexagon NPUs."""
