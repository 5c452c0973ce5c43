"""Lets a run skip each recipe for which nothing has changed, without reading it or loading its drivers.

A run that finds a recipe up to date leaves a receipt: all that it looked at to decide so, and what it saw. The next
run looks again. A receipt never says that anything is stale or why: any difference sends the recipe the long way.
"""
