"""Points a build at an SDK's stand-in, or at the real one for whoever has it."""

import os

from buildsys.project.settings import sdk_variable


def _real(name):
    return os.environ.get(sdk_variable(name).replace("MODELMAKE_", "MODELMAKE_REAL_"))


def is_real(name):
    return bool(_real(name))


def point_at(name, stand_in):
    """Environment variables for a build."""
    return {sdk_variable(name): _real(name) or str(stand_in)}
