"""How to run a built model on its target: the programs and the README that go with it."""
