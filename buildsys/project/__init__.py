"""Reads what users write, and turns it into a plan of variants."""
