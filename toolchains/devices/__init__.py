"""Runs a job on a board, through the system's ssh or adb. It knows no models."""
