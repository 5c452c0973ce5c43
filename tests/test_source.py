"""What neither ruff nor mypy checks in the source."""

import ast
import re
from collections import Counter

from buildsys.build.recognition import ACTIONS
from buildsys.project.layout import STAGES
from tests.project import ROOT


def test_no_module_sets_a_constant_twice():
    """The second value would silently replace the first, for the functions above it too."""
    paths = [path for package in ("buildsys", "cache", "toolchains") for path in (ROOT / package).rglob("*.py")]
    twice = []
    for path in paths:
        statements = [each for each in ast.parse(path.read_bytes()).body if isinstance(each, ast.Assign)]
        targets = (node for each in statements for target in each.targets for node in ast.walk(target))
        names = Counter(node.id for node in targets if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
        twice += [f"{path.relative_to(ROOT)}: {name}" for name, count in names.items() if count > 1]
    assert paths and twice == []


def test_the_log_of_every_action_of_a_build_is_known_by_its_name():
    sources = (path.read_text("utf-8") for path in (ROOT / "toolchains").rglob("*.py"))
    names = {name for text in sources for name in re.findall(r'Action\(\s*"([\w-]+)"', text)}
    outside_builds = {"example", "rank", "survey"}
    assert names - outside_builds <= {*ACTIONS.split(), *STAGES}
