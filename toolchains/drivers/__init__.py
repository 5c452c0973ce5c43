"""The built-in drivers, one per tool."""
