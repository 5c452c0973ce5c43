"""Runs actions on a Dask cluster. Only `connection` and `node` import Dask."""
