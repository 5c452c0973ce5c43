"""Takes one action to its result: its key, a local hit, a remote hit, or a run here or on a cluster."""
