"""Writes `docs/reference.md` from the models and the parser that the product itself uses."""
