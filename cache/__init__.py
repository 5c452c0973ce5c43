"""Content-addressed storage for the results of tool runs. Knows nothing about models."""
