"""The interface between a build and a tool.

A driver's steps describe actions and read their results. They touch no tool and write no file, because
they are also replayed, against recorded results, to find out whether anything is stale.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from toolchains.action import Action, Folder, Input, Product, Result, Sdk
from toolchains.envs.pins import Environment
from toolchains.options import Options
from toolchains.samples.select import Selection

Tensor = Mapping[str, Any]
"""An input or output: `name`, `shape`, `dtype`, `scale`, `zero_point`, and `axes`, the order in which
it holds the source model's axes (None if they did not move)."""

Infer = Callable[["Job", str, Product], Product]
"""Runs a model in an action of the given name: prepared samples in, outputs in the source's layout out."""


@dataclass(frozen=True)
class Placement:
    evidence: str = "unknown"
    loads: bool | None = None
    accelerator_ops: int | None = None
    cpu_ops: int | None = None
    partitions: int | None = None
    refusals: tuple[Mapping[str, Any], ...] = ()
    mac_share: float | None = None
    """The share of the multiply-accumulates that the accelerator does."""
    errors: tuple[Mapping[str, str], ...] = ()
    """Why the model will not work on the target at all, each a `reason` and a `fix`. Any fails the build."""

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Placement:
        fields: dict[str, Any] = {key: tuple(each) if isinstance(each, list) else each for key, each in data.items()}
        return cls(**fields)


@dataclass(frozen=True)
class Sampler:
    suffixes: tuple[str, ...]
    make: Callable[[Job, Folder], Input]
    """Turns a folder of such files into a folder of `.npz` files."""


@dataclass(frozen=True)
class Operators:
    """What a model's graph consists of. Converters and compilers choose their options by it."""

    count: int | None = None
    kinds: tuple[str, ...] = ()
    opset: int | None = None
    """The version of the operators, if the model is an ONNX one."""
    infinities: bool = False
    """True if an ONNX model has a constant that may stand for infinity, as a mask does."""


@dataclass(frozen=True)
class Original:
    """What fetching and exporting have learnt about the source. Validation and the manifest read it."""

    beside: Callable[[Job, Sequence[str]], Input] | None = None
    """If the source was fetched, this gets a folder of the files that have those paths from the model's own folder."""
    infer: Infer | None = None
    """Runs the source itself, if the export has converted it to another format."""
    assembly: tuple[Mapping[str, Any], ...] = ()
    """The steps that join the outputs again, if the export has split them."""
    scaling: Mapping[str, Sequence[float]] | None = None
    """The `mean` and `std` in the source's metadata, if the recipe states its own."""
    task: str | None = None
    """The task that the source's metadata names. It counts where the recipe names none, and the outputs suit it."""
    cut: Mapping[str, Any] | None = None
    """If the exported graph still has an operator whose result has no fixed shape, such as NonMaxSuppression, this
    gives that `op` and the last `outputs` of fixed shape before it. There are none if it reads the model's inputs."""


@dataclass(frozen=True)
class Fitted:
    """How a model was fitted to the target's consumer, which is the program that loads it on the board."""

    kind: str
    """The consumer's name for this kind of model."""
    preprocess: Mapping[str, Any]
    """The `mean`, `std`, `color` and `layout` of the new input."""
    outputs: int
    classes: int | None
    padded: bool
    """True if more scores follow those of the classes."""
    conversions: Mapping[str, str]
    """The operators that cast at the edges and join the outputs, each under the name of its result."""
    unfitted: Model
    reading: Product | None
    """A TFLite model that puts the source's outputs in the form of the new ones, if they have another."""


@dataclass(frozen=True)
class Quantization:
    """What the quantize stage passes on to the compiler and to validation."""

    chosen_types: tuple[str, ...] = ()
    """Which of `input_type` and `output_type` the recipe chose. No later stage may change those."""
    source_scales: Result | None = None
    """The action that wrote `scales.json`, if this is a float model that was made from a quantized source."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """The float model's name for each layer that has another in the source."""
    float_model: Model | None = None
    """The float TFLite model that went in, if its tensors have kept their names."""
    simulated: bool = False
    """True if `infer` only simulates the file, so that accuracy counts as measured on the quantized model."""
    escalation: Mapping[str, Any] | None = None
    """What `toolchains.steps.escalation` tried, for the manifest."""
    warnings: tuple[str, ...] = ()
    """What is wrong with this model. The step shows them only once it has chosen it among its attempts."""
    plain: Model | None = None
    """The model without escalation, if that has added operators or bits. A compiler can then estimate their cost."""
    fitted: Fitted | None = None


@dataclass(frozen=True)
class Measurement:
    """What validation has found besides the metrics. The verdict and the report read it."""

    measured_on: str | None = None
    """This is "deliverable" or "quantized", or None if nothing was measured."""
    task: str | None = None
    """What the outputs were taken to mean. A wrapped validator names no task."""
    observed: Mapping[str, Any] = field(default_factory=dict)
    """The facts that the checks look at, such as the range of each output."""
    examples: Product | None = None
    """The worst samples, with what both models made of them. The file is private."""


@dataclass(frozen=True)
class Model:
    """A model at one point of a build. Each step gets the model from the stage before, and returns a changed copy."""

    file: Input
    suffix: str
    """Such as ".onnx". A folder's suffix ends in "/", and a SavedModel's is just "/"."""
    opaque: bool = True
    """True until a driver has checked that the file is what its suffix says."""
    name: str | None = None
    """The file name to deliver it under, if that is not the recipe's name."""
    precision: str | None = None
    inputs: tuple[Tensor, ...] = ()
    outputs: tuple[Tensor, ...] = ()
    operators: Operators = Operators()
    rewrites: tuple[str, ...] = ()
    infer: Infer | None = None
    """This is None if the host cannot run the model."""
    infer_by_reference: Infer | None = None
    """Runs a TFLite model in LiteRT's reference kernels, which are slow, and which NPUs are built to match."""
    runs_in: str | None = None
    """The runtime that `infer` uses, if that is the target's own."""
    infer_quickly: Callable[[Job, Product], tuple[Product, str] | None] | None = None
    """Gives the outputs from a faster runtime than `infer`'s, and says what ran. It gives None if the two disagree."""
    converted_from: Model | None = None
    """The model before `Job.read` gave it another format. Samples are prepared for that one."""

    # An export step may set these.
    original: Original = Original()
    preprocess: Mapping[str, Any] = field(default_factory=dict)
    """What the model was trained with. It fills in the keys that the recipe leaves out."""
    labels: tuple[str, ...] = ()
    """The names of the classes."""
    extras: Mapping[str, Product] = field(default_factory=dict)
    """More files to deliver with the model, by name."""
    sampler: Sampler | None = None
    """Reads samples of a kind that only this model's tool can read."""
    fixed_inputs: Mapping[str, Sequence[int] | None] = field(default_factory=dict)
    """The inputs whose axes no later stage may move, each with the order in which it holds the source's axes.
    Until the manifest is written, `axes` and samples refer to the exported model."""

    # A quantize step may set these.
    quantization: Quantization = Quantization()
    rank_layers: Callable[[Job, Product], Sequence[Mapping[str, Any]]] | None = None
    """Given prepared samples, it lists the layers that lose most, worst first: each a `name`, `op` and `sqnr_db`."""

    # A compile step may set these.
    placement: Placement = Placement()
    needs_runtime: str | None = None
    """What the board must have to load the model."""
    metrics: Mapping[str, Any] = field(default_factory=dict)
    """The compiler's estimates, to which validation adds its own figures."""

    # A validate step sets this.
    measurement: Measurement = Measurement()


@dataclass(frozen=True)
class Origin:
    """Where a source comes from."""

    kind: str
    """This is "path", "hub", "url" or "python"."""
    name: str
    file: str | None = None
    """The model's file within a repository."""
    revision: str | None = None
    member: str | None = None
    """The model's file within an archive."""
    inputs: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    licence: str | None = None


@dataclass(frozen=True)
class Variant:
    """One recipe for one target at one precision, as far as drivers may know it."""

    root: Path
    origin: Origin
    target: str
    precision: str
    preprocess: Mapping[str, Any]
    calibration: Selection | None
    validation: Selection | None
    sdks: Collection[str]
    """The names of the SDKs that the project knows, whether or not they are installed here."""
    runtime: str | None = None
    """The version of the board's runtime."""
    accelerator: Mapping[str, Any] = field(default_factory=dict)
    """The target's `[accelerator]` table."""
    bsp: str | None = None
    exporter: str = ""
    """The driver of its export stage."""
    scaling_from: str | None = None
    """Who has stated `mean` and `std`: "recipe" or "model". With None they are 0 and 1, which nobody has chosen."""
    precisions: Collection[str] = ()
    """All those that the target can run."""
    consumer: Mapping[str, Any] = field(default_factory=dict)
    """The contract of the program that loads the result, unless there is none or the recipe opts out."""

    @property
    def source(self) -> str:
        return self.origin.name

    @property
    def local(self) -> bool:
        """Whether `source` is the path of a model in the project."""
        return self.origin.kind == "path" and not self.origin.member

    @property
    def measuring(self) -> Selection | None:
        """The samples to validate on."""
        return self.validation or self.calibration


class Job(Protocol):
    """What a step can ask of the build."""

    @property
    def variant(self) -> Variant: ...

    def after(self, stage: str) -> Model:
        """Gives the model as an earlier stage left it."""

    def run(self, action: Action) -> Result:
        """Gives the action's result, from the cache or from the tool."""

    def expect(self, describe: Callable[[], Action]) -> None:
        """Names an action that this step will `run` later, so that a spare core can start on it now."""

    def read(self, model: Model, *suffixes: str) -> Model:
        """Has the driver of the model's format check and describe it, and converts it to the nearest of `suffixes`.

        Without any, a model that no driver knows comes back opaque.
        """

    def files(self, selection: Selection, suffixes: Collection[str] | None = None) -> tuple[str, ...]:
        """Gives the paths that a selection picks. Finding none is a Mistake."""

    def warn(self, message: str) -> None: ...

    def explain(self, purpose: str) -> None:
        """Says what the step's next actions are for, in words that follow their names in the terminal."""


Step = Callable[[Job, Model, Any], Model]
"""The last argument is an instance of the driver's `options`."""

Check = Callable[[str, Variant, Any], Iterable[tuple[str, str]]]
"""Takes the stage, the variant and the options. For each mistake it gives the option or recipe key
at fault, and a message."""


@dataclass(frozen=True)
class Driver:
    options: type[Options] = Options
    environments: tuple[Environment, ...] = ()
    steps: Mapping[str, Step] = field(default_factory=dict)
    """Each is listed under its stage: export, quantize, compile or validate."""
    check: Check | None = None
    """Finds the mistakes that it can before any tool starts."""
    suffixes: tuple[str, ...] = ()
    """A source with one of these suffixes is exported by this driver."""
    takes: tuple[str, ...] = ()
    """The suffixes of the formats that its converter or compiler reads, the one that it prefers first.
    A recipe whose model can be converted to none of them is refused before any tool starts."""
    writes: str | None = None
    """The suffix of what its step gives, if that is not the one that it was given."""
    exports_only_float: bool = False
    """True if what it exports never has scales, so that a recipe without calibration samples is refused at once."""
    describe: Callable[[Job, Model], Mapping[str, Any]] | None = None
    """Gives a source's `inputs`, `outputs` and `precision`, with None for each open dimension.
    It may add what `buildsys.drafting.probe.Description` lists, which `modelmake init` uses."""
    converts: Mapping[tuple[str, str], Callable[[Job, Model], Model]] = field(default_factory=dict)
    """Each conversion is listed under the suffixes that it goes from and to."""
    needs: Callable[[Variant, Any], Iterable[Environment]] | None = None
    """Says which of `environments` a variant may use, given its options. By default it may use all."""
    opaque: bool = False
    """Its tool may take models and samples of any kind, so modelmake does not check their kinds."""
    board_only: bool = False
    """True if the host can never run what its compile step gives. Validation then starts while it compiles."""
    beside_compiler: Step | None = None
    """Runs those actions of its validate step that need only the quantized model, while such a compiler is at work."""
    sdks: tuple[Sdk, ...] = ()
    sdk_for: Callable[[Variant, Any], str] | None = None
    """Names the SDK that a variant uses, where an option `sdk` is not enough to tell. It is empty for none."""
    targets: Path | None = None
    """A folder of target profiles, for a plug-in's driver that belongs to no vendor."""
