"""Stores the results of tool runs by their content. This package knows nothing about models.

Start with `entry`, which says what a result is. `store` keeps results on this machine, `remote` shares them with a
team, and `tiers` joins the two into the cache that a build uses. `upkeep` counts, verifies and trims either.
"""
