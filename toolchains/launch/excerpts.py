"""Quotes our own functions in a package, so that a board runs the very code that the build did."""

from __future__ import annotations

import ast
from functools import cache
from pathlib import Path

_TOP = Path(__file__).parent.parent
MODULES = ("launch/buffers", "metrics/assembly", "samples/images", "samples/layout", "scales")


@cache
def excerpt(module: str, *names: str) -> str:
    """Without annotations, which an older Python cannot evaluate."""
    assert module in MODULES
    text = (_TOP / f"{module}.py").read_text("utf-8")
    functions = {node.name: node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef)}

    def plain(function: ast.FunctionDef) -> str:
        head = f"def {function.name}({', '.join(each.arg for each in function.args.args)}):"
        return "\n".join([head, *text.split("\n")[function.body[0].lineno - 1 : function.end_lineno]])

    return "\n\n\n".join(plain(functions[name]) for name in names)
