"""The environment variables that modelmake reads."""

import re
from collections.abc import Iterator

from buildsys.project.settings import SettingsFile
from buildsys.reference.keys import tables_of

_WITHOUT_A_KEY = {
    "MODELMAKE_REMOTE_PUSH": "With 1, a build also writes to the remote.",
    "MODELMAKE_REMOTE_TOKEN": "The bearer token for an http or https remote.",
    "MODELMAKE_MEMORY": "What the running tools may take together, such as 8GB. By default, most of what is free.",
    "MODELMAKE_SDK": "modelmake sets this one, for a tool that has an SDK: it is that SDK's folder.",
    "CI": "If it is set, output is plain lines, and a build never writes `modelmake.lock`.",
}


def variables() -> Iterator[tuple[str, str]]:
    """Each name, with its meaning. A key's description names the variable that stands for it."""
    for header, keys in tables_of(SettingsFile).items():
        for key in keys:
            for name in re.findall(r"MODELMAKE_\w+", key.description):
                yield name, f"Takes the place of `{key.name}` in `{f'[{header}]' if header else 'modelmake.toml'}`."
    yield from _WITHOUT_A_KEY.items()
