"""One folder for each model format, with the code that reads, describes, runs, repairs and rewrites it.

A folder's `__init__.py` defines `FORMAT` and imports nothing heavy. Its `contents.py` does what `Contents` lists.
"""

import importlib
import pkgutil
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, NamedTuple, Protocol, TypedDict, cast


class OperatorCount(TypedDict):
    op: str
    version: int | None
    count: int


@dataclass(frozen=True)
class Description:
    """What `modelmake inspect` tells of a file, whatever the target."""

    precision: str | None
    inputs: Sequence[Mapping[str, object]]
    outputs: Sequence[Mapping[str, object]]
    operators: Sequence[OperatorCount]
    versions: Mapping[str, int | None] = field(default_factory=dict)
    """The version numbers of the file as a whole, by their names in the JSON."""
    macs: int | None = None
    oldest_runtime: str | None = None
    custom_ops: Sequence[str] = ()
    warnings: Sequence[str] = ()


class Operation(NamedTuple):
    """An input, an operator or an output of a model, as the report draws it."""

    op: str
    name: str
    shape: tuple[int | str, ...]
    dtype: str = ""
    reads: Sequence[Hashable] = ()
    writes: Sequence[Hashable] = ()
    """Tensors, in any form that tells one from another."""
    results: tuple[str, ...] = ()
    """The names of its outputs."""
    number: int | None = None
    """Its place in the file. An input or an output has none."""


class Contents(Protocol):
    def read(self, path: str) -> Any:
        """Gives the model in the format's own form, without loading weights needlessly. Raises Mistake."""

    def describe(self, model: Any, path: str, compiled: bool) -> Description:
        """`compiled` tells that a vendor's compiler made the file, and so may have hidden some facts."""

    def outline(self, model: Any) -> Iterator[Operation]:
        """Gives the inputs, then the operators in the order in which they run, then the outputs."""


@dataclass(frozen=True)
class Format:
    name: str
    """The name of its folder."""
    title: str
    suffix: str
    magic: tuple[int, bytes]
    """An offset, and the bytes that every file of the format has there."""
    magic_shows: str
    """What those bytes prove, to follow "it starts like"."""
    layout: Literal["nchw", "nhwc"]
    """The order in which its models usually take a picture's axes."""
    magic_is_optional: bool = False
    """True if a sound file may start with other bytes, so that its suffix has to tell."""
    scales_mark: bytes = b""
    """Bytes that every file with quantization scales holds somewhere. This is empty if there are none to look for."""

    @property
    def contents(self) -> Contents:
        """Imports the code that looks inside a file, and with it the format's libraries."""
        return cast("Contents", importlib.import_module(f"{__name__}.{self.name}.contents"))


@cache
def formats() -> dict[str, Format]:
    """Gives every format, by its suffix. Longer magic bytes come first, since they prove more."""
    folders = (each.name for each in pkgutil.iter_modules(__path__) if each.ispkg)
    found = (importlib.import_module(f"{__name__}.{name}").FORMAT for name in folders)
    return {each.suffix: each for each in sorted(found, key=lambda each: -len(each.magic[1]))}
