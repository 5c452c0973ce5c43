"""`[cluster]` in `modelmake.toml`."""

from toolchains.options import Table


class ClusterTable(Table):
    pass
