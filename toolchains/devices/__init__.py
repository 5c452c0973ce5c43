"""Runs a job on a board, through the system's ssh or adb. This package knows nothing about models."""
