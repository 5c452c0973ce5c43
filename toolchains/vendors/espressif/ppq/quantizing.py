"""Has esp-ppq quantize a model, and keeps the scales within what ESP-DL's kernels can do."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import torch
from esp_ppq import api
from esp_ppq.api.espdl_interface import get_target_platform
from esp_ppq.core import QuantizationStates
from esp_ppq.IR import QuantableOperation
from esp_ppq.quantization.observer import range as observers

from toolchains.errors import Mistake
from toolchains.formats import kept_layers
from toolchains.samples import stream
from toolchains.vendors.espressif.espdl import operators
from toolchains.vendors.espressif.espdl.file import WEIGHTED

_OBSERVERS = {"minmax": "minmax", "percentile": "percentile", "histogram": "kl"}
_FEWEST_STEPS, _MOST_STEPS = 2, 5000
_EXPANDED = ("Attention", "ConvTranspose")
"""esp-ppq turns these into other operators."""


class _Layer(NamedTuple):
    name: str
    op: str


class _Samples:
    """esp-ppq goes through them several times, and asks for their number."""

    def __init__(self, path: str, names: Sequence[str]) -> None:
        self._path, self._names = path, names
        self._count = stream.count(path, _MOST_STEPS)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for sample in islice(stream.read(self._path), self._count):
            yield {name: torch.tensor(each).float() for name, each in zip(self._names, sample, strict=True)}


def quantize(
    path: str,
    inputs: Sequence[str],
    chip: str,
    bits: int,
    calibration_method: str,
    percentile: float | None,
    keep_16bit: Sequence[str],
    equalize_weights: bool,
    table_step: int,
) -> Any:
    """Gives esp-ppq's quantized graph."""
    graph, samples = api.load_onnx_graph(path), _Samples("samples.bin", inputs)
    _require_known_operators(graph)
    setting = api.QuantizationSettingFactory.espdl_setting(bits)
    widths = _widths(graph, bits, keep_16bit)
    for name, width in widths.items():
        setting.dispatching_table.append(name, get_target_platform(chip, width))
    ranges = setting.quantize_activation_setting
    ranges.calib_algorithm = _OBSERVERS[calibration_method]
    if percentile:
        observers.OBSERVER_PERCENTILE = percentile / 100
    wide = (name for name, width in widths.items() if width == 16)
    ranges.calib_algorithm_per_layer = dict.fromkeys((*wide, *_last_layers(graph)), "minmax")
    setting.quantize_parameter_setting.calib_algorithm = "minmax"
    setting.lut_optimization_setting.step = table_step
    setting.espdl_attention_fusion = False
    setting.equalization, setting.equalization_setting.opt_level = equalize_weights, 2
    steps, platform = max(len(samples), _FEWEST_STEPS), get_target_platform(chip, bits)
    graph = api.quantize_native_model(
        graph, samples, steps, None, platform, inputs=next(iter(samples)), setting=setting, device="cpu"
    )
    quantized = [op for op in graph.topological_sort() if isinstance(op, QuantableOperation)]
    _part_widths(quantized)
    _leave_headroom(quantized)
    for op in reversed(quantized):
        _keep_scale_through_move(op)
    for op in quantized:
        _shift_only_right(op)
    for op in quantized:
        _fit_accumulator(op, chip)
    return graph


def _require_known_operators(graph: Any) -> None:
    lacking = [op for op in graph.topological_sort() if op.type not in (*operators.TYPES, *_EXPANDED)]
    if lacking:
        named = kept_layers.listing([f'{op.type} "{op.name}"' for op in lacking])
        raise Mistake(f"ESP-DL has no operator for {named}.\nFix: {operators.REPLACE}")


def _widths(graph: Any, bits: int, keep_16bit: Sequence[str]) -> dict[str, int]:
    """Gives the bits of the operators that do not have the model's own."""
    layers = {op.name: op for op in graph.topological_sort()}
    named = {(name, each.name): _Layer(each.name, op.type) for name, op in layers.items() for each in op.outputs}
    wide = {name for name, _ in kept_layers.chosen(named, "keep_16bit", keep_16bit)}
    widths: dict[str, int] = {}
    for name, op in layers.items():
        writer = op.inputs[0].source_op
        if op.type == "Resize":
            widths[name] = 8
        elif op.type.endswith("Softmax"):  # In 8 bits ESP-DL does not subtract the largest value, and may overflow.
            widths[name] = 16
        elif op.type == "Relu" and writer and writer.type in (*WEIGHTED, "ConvTranspose"):  # They become one operator.
            if name in wide or writer.name in wide:
                widths |= {name: 16, writer.name: 16}
        elif name in wide:
            widths[name] = 16
    return {name: width for name, width in widths.items() if width != bits}


def _last_layers(graph: Any) -> Iterator[str]:
    """Finds what comes from the last weights on. It is not clipped, since the rarest scores matter most."""
    reached = {each.source_op for each in graph.outputs.values()}
    for op in reversed(graph.topological_sort()):
        if op in reached:
            yield op.name
            reached.update(() if op.type in (*WEIGHTED, "ConvTranspose") else graph.get_upstream_operations(op))


def _part_widths(quantized: Sequence[Any]) -> None:
    """esp-ppq gives tensors of 8 and of 16 bits one scale where they meet in a sum. They get one range instead."""
    leaders: dict[Any, Any] = {}
    configs = [(each, each.dominated_by) for op in quantized for each, _ in op.config_with_variable]
    for config, shared in configs:
        if config.num_of_bits != shared.num_of_bits and config.state != QuantizationStates.FP32:
            config._dominator = leaders.setdefault(shared, config)  # Its public setters cannot undo a tie.
            if config.dominated_by is config:
                config.state = QuantizationStates.ACTIVATED
                config.scale = shared.scale * 2.0 ** (shared.num_of_bits - config.num_of_bits)
                config.offset = shared.offset


def _leave_headroom(quantized: Sequence[Any]) -> None:
    """In 16 bits, clipping one value that calibration has not seen costs far more than giving up a bit."""
    configs = (config for op in quantized for config, tensor in op.config_with_variable if not tensor.is_parameter)
    for config in {each.dominated_by for each in configs if each.state != QuantizationStates.FP32}:
        if config.num_of_bits == 16:
            config.scale = config.scale * 2


def _keep_scale_through_move(op: Any) -> None:
    """esp-ppq calibrates the two sides of a move apart, if it reads an input or a layer of another width."""
    given, result = op.input_quant_config[0], op.output_quant_config[0]
    if op.type in operators.MOVES and QuantizationStates.FP32 not in (given.state, result.state):
        widest = max(op.output_quant_config, key=lambda each: float(each.scale))
        for config in (given, *op.output_quant_config):
            if float(config.scale) != float(widest.scale):
                config.master_by = widest


def _shift_only_right(op: Any) -> None:
    """ESP-DL cannot give a result a finer scale than its products have. esp-ppq only prints that it will go wrong."""
    if op.type in (*WEIGHTED, "Mul") and op.output_quant_config[0].state != QuantizationStates.FP32:
        first, second = (float(each.scale.max()) for each in op.input_quant_config[:2])
        result = op.output_quant_config[0].dominated_by
        result.scale = result.scale.clamp(min=first * second)


def _fit_accumulator(op: Any, chip: str) -> None:
    """The S3 sums 8-bit products in 20 bits, and saturates. esp-ppq sums in floats, so it would not show that.

    Weights that are so fine that the range of the result would not fit in the sum get a coarser scale. That also keeps
    the bias of a channel with tiny weights from being clipped.
    """
    if op.type not in WEIGHTED or not op.inputs[1].is_parameter:
        return
    given, weights, *biases = op.input_quant_config
    result = op.output_quant_config[0]
    sum_bits = 40 if weights.num_of_bits == 16 else 20 if chip == "esp32s3" else 32
    finest = float(result.scale) / float(given.scale) / 2 ** (sum_bits - result.num_of_bits)
    weights.scale = weights.scale.clamp(min=finest)
    for bias in biases:
        bias.scale = weights.scale * given.scale
