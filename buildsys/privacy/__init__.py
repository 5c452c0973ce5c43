"""Decides what may leave this machine. Whatever is meant for others passes through one of two modules.

`results` seals each tool's result as it is stored, so that a remote gets nothing private from it. `outgoing` filters
manifests, packages, CI's files, the report and `diff`. Both use `host`, which takes out the values of variables and
the builder's paths, and `sample_names`.
"""
