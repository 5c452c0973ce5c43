"""Translates the operators of common networks one by one. Each keeps the source's layout, whatever that costs.

`simplifying` then cancels the changes of layout, and folds what belongs together.
"""
