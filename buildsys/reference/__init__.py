"""`docs/reference.md`, made from the models and the parser that the product itself uses."""
