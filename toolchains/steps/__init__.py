"""Actions that several drivers share."""
