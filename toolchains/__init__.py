"""The tools, the boards and the model formats. Knows no doit and no cache."""
