"""Tells where operators run, by predicting it from rules or by reading what a board printed."""
