"""`[device.NAME]` in `modelmake.toml`."""

from toolchains.options import Table


class DeviceTable(Table):
    target: str
