"""The `when` of a rule: a Python expression about one node, from a closed vocabulary."""

import ast
import difflib
from collections.abc import Collection
from functools import cache
from types import CodeType
from typing import Any

from toolchains.formats.tflite import kernels, schema
from toolchains.formats.tflite.graph import Node

_SYNTAX = (
    *(ast.Expression, ast.BoolOp, ast.boolop, ast.UnaryOp, ast.Not, ast.USub, ast.Compare, ast.cmpop, ast.IfExp),
    *(ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod),
    *(ast.Name, ast.expr_context, ast.Constant, ast.Tuple, ast.Subscript, ast.Slice, ast.Attribute),
    *(ast.Call, ast.GeneratorExp, ast.comprehension),
)
_OF_TENSORS = "absent constant dtype per_channel rank scale shape size values widened zero_point".split()  # noqa: SIM905
_ALWAYS: dict[str, Any] = {
    **{function.__name__: function for function in (all, any, len, max, min, sum, zip)},
    **{name: name for name in schema.TYPES},
    **{field.name: field.default for table in schema.OPTIONS.values() for field in table.fields if field},
}


def facts(node: Node, runtime: str, level: int, named: bool) -> dict[str, Any]:
    """Gives the names that a condition may use, with their values for this node."""
    return {
        "__builtins__": _ALWAYS,
        **node.options,
        "input0": node.input(0),
        "input1": node.input(1),
        "input2": node.input(2),
        "inputs": node.inputs,
        "outputs": node.outputs,
        "data": node.data,
        "output": node.output,
        "type": node.data.dtype,
        "op": node.op,
        "version": node.version,
        "hybrid": node.hybrid,
        "grouped": node.grouped,
        "dynamic": node.dynamic,
        "level": level,
        "named": named,
        "before": lambda release: kernels.older(runtime, release),
    }


_NAMES = facts(Node("", (), ()), "", 0, False).keys() - {"__builtins__"} | _ALWAYS.keys()


@cache
def parse(text: str) -> CodeType:
    """Raises a ValueError whose message is meant to follow the key's name."""
    if not text.strip():
        raise ValueError("is empty: remove it, and the rule applies to every node of its operators")
    try:
        tree = ast.parse(f"({text}\n)", mode="eval")
    except (SyntaxError, RecursionError):
        raise ValueError('is not an expression such as "version > 2 and type == int8"') from None
    parts = list(ast.walk(tree))
    bound = {part.id for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)}
    for part in parts:
        if not isinstance(part, _SYNTAX):
            raise ValueError(f"cannot use {ast.unparse(part) or type(part).__name__}")
        if isinstance(part, ast.Name) and part.id not in bound:
            require_known(part.id, _NAMES)
        if isinstance(part, ast.Attribute):
            require_known(part.attr, _OF_TENSORS)
    return compile(tree, "rule", "eval")


def require_known(word: str, known: Collection[str]) -> None:
    if word not in known:
        close = difflib.get_close_matches(word, known, 1) or difflib.get_close_matches(word.upper(), known, 1)
        raise ValueError(f'has the unknown name "{word}"' + "".join(f'. Did you mean "{each}"?' for each in close))
