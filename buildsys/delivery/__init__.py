"""Takes a variant that has passed to a board: as an archive, or over a connection."""
