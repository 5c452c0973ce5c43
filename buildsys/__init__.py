"""Recipes, planning, running actions, the doit binding and the `modelmake` command."""
