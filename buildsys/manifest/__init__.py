"""The typed result of a variant: how it is written, read and shown, and what of it may leave this machine."""
