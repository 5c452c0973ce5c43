"""An action is one cached tool run, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from toolchains.envs.pins import Environment


@dataclass(frozen=True)
class File:
    """A user's file. The tool gets a copy; the bytes are keyed, the path is not."""

    path: str
    label: str
    """What messages call it, such as "source"."""


@dataclass(frozen=True)
class Folder:
    """Users' files gathered in one folder."""

    files: tuple[tuple[str, str], ...]
    """Each file's name in the folder, which is keyed, and its path, which is not."""
    label: str


@dataclass(frozen=True)
class Product:
    """A file that an earlier action made."""

    digest: str
    size: int
    action: str


@dataclass(frozen=True)
class Packed(Product):
    """A folder that an earlier action wrote with `toolchains.packing`. A tool gets it unpacked."""

    @classmethod
    def of(cls, product: Product) -> "Packed":
        return cls(product.digest, product.size, product.action)


Input = File | Folder | Product


@dataclass(frozen=True)
class Worker:
    """A function that runs in the tool's environment, in a folder that holds the action's inputs.

    It takes the action's options as keyword arguments, writes the outputs, and returns a JSON object,
    whose `warnings` are shown to the user. It raises Mistake or ToolFailure to explain why it cannot.
    """

    module: str
    function: str
    needs: tuple[str, ...] = ()
    """Modules to ship that no `import` statement leads to, such as one that is loaded by its name. What the worker
    imports from its own package and from `toolchains` is shipped and keyed without being listed."""


@dataclass(frozen=True)
class Program:
    """A tool that we do not install. Its worker runs under our Python, with the standard library alone."""

    name: str
    file: File | None = None
    """The program's own file. It is keyed and checked, but it is run where it is."""
    sdk: str | None = None
    """The SDK that it is part of. The worker finds its folder in MODELMAKE_SDK, and its programs on PATH."""
    environment: Environment | None = None
    """What the SDK is installed into, if it is given as a wheel."""


@dataclass(frozen=True)
class Sdk:
    """A vendor's tools, which the user installs. Workers call them through `toolchains.envs.sdk`."""

    name: str
    where: str
    """The words that follow "get it" in a message, such as "from the vendor's portal"."""
    packages: tuple[str, ...] = ()
    """The Python packages that it consists of, if it comes as a wheel. They may be patterns."""
    environment: Environment | None = None

    def program(self, name: str) -> Program:
        return Program(name, sdk=self.name, environment=self.environment)


@dataclass(frozen=True)
class Action:
    name: str
    """The name is unique within a stage. It names the log, and is not keyed."""
    tool: Environment | Program
    worker: Worker
    inputs: Mapping[str, Input]
    """The worker finds each input under its name here."""
    outputs: tuple[str, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    """JSON values, with defaults filled in. List only what the worker reads."""
    table: str | None = None
    """The recipe's table that the options come from, if that is not the stage's own."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """Environment variables of this host that the tool needs, such as a licence server. Not keyed.

    The values never leave this machine: a cluster's worker gives its own for the same names.
    """
    private: tuple[str, ...] = ()
    """The outputs that hold users' samples, or could give them away. They are never pushed."""
    shareable: bool = True
    """False if the result must stay on this machine."""
    inherits: tuple[str, ...] = ()
    """The names of variables to pass on from whichever machine runs the tool. They are not keyed."""
    constants: Mapping[str, str] = field(default_factory=dict)
    """Variables that are no secret and are the same on every machine, such as a recipe's limit. They are not keyed."""
    may_quote_samples: bool = False
    """It hands samples to a program or a function that may print them, so its log is never pushed."""


def sdk_of(action: Action) -> str | None:
    return action.tool.sdk if isinstance(action.tool, Program) else None


@dataclass(frozen=True)
class Result:
    outputs: Mapping[str, Product]
    data: Mapping[str, Any]
