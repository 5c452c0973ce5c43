"""Refuses a user's `cache.py`, which doit would import in place of ours, as it puts the project first on the path."""

import importlib.util
import os
import sys


def refuse_clashing_modules() -> None:
    for name in ("cache", "toolchains"):
        spec = importlib.util.find_spec(name)
        ours = os.path.join(os.path.dirname(os.path.dirname(__file__)), name, "__init__.py")
        if spec and spec.origin and os.path.realpath(spec.origin) != os.path.realpath(ours):
            print(f'{spec.origin} hides modelmake\'s own package "{name}". Fix: rename it', file=sys.stderr)
            raise SystemExit(3)
