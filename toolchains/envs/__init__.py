"""Locked environments, and running processes in them."""
