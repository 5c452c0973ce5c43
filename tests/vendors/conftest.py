"""Each folder here has the tests of the vendor of that name, which are skipped if that vendor cannot be used."""

from pathlib import Path

import pytest

from tests.buildsys.conftest import here, modelmake, variants  # noqa: F401
from toolchains.vendor import vendor_faults, vendors


def _absence(name):
    if all(vendor.name != name for vendor in vendors()):
        return vendor_faults().get(name, f'the vendor "{name}" is not installed').partition("\n")[0]


def needs_vendors(*names):
    """Marks a test that uses other vendors than its folder's."""
    reason = "; ".join(filter(None, map(_absence, names)))
    return pytest.mark.skipif(bool(reason), reason=reason)


class _Skipped(pytest.Module):
    """It is never imported, since it imports its vendor's code."""

    def collect(self):
        pytest.skip(_absence(self.path.parent.name))


def pytest_pycollect_makemodule(module_path, parent):
    if module_path.parent != Path(__file__).parent and _absence(module_path.parent.name):
        return _Skipped.from_parent(parent, path=module_path)
