"""What runs on a Genio: a package's programs, and the logs that they leave."""

import shlex

from tests.toolchains.test_launch import kit_for
from tests.toolchains.test_logs import one, proved
from toolchains.launch.programs import programs
from toolchains.placement.logs.figures import Tensor


def test_the_genio_online_route_is_the_stable_delegate():
    texts = programs(kit_for("genio-510-online"), {})
    assert "--stable_delegate_settings_file=" in texts["benchmark.sh"]
    assert "external_delegate" not in texts["benchmark.sh"] and "load_delegate" not in texts["run.py"]
    assert "tflite_plugin_create_delegate" in texts["README.md"] and "benchmark.py" not in texts


def test_a_file_that_was_not_compiled_is_not_run_as_if_it_were():
    texts = programs(kit_for("genio-700", suffix=".tflite"), {})
    assert "benchmark_model" in texts["benchmark.sh"] and "pipeline.sh" not in texts


def test_the_pose_model_s_figures_reach_the_filter():
    spec = kit_for("genio-700", {"dtype": "int16", "scale": 3.05185e-05, "zero_point": 0})
    spec.inputs[0].update(shape=[1, 640, 640, 3], source_shape=[1, 3, 640, 640])
    words = shlex.split(programs(spec, {})["pipeline.sh"], comments=True)
    assert {"input=3:640:640:1", "inputtype=int16", "option=typecast:float32,div:255,div:3.05185e-05"} <= set(words)


def test_neuronrt_errors_are_harmless_only_when_it_describes(logs):
    assert "harmless" in proved(one(logs["neuronrt-describe"]))
    assert "harmless" not in proved(one("ERROR: The number of input files should be 2\nERROR: Inference fail"))


def test_each_compiled_tensor_keeps_its_own_scale():
    tensor = "[{}]: {}\n ├ Type: kTfLiteInt8\n ├ AllocType: kTfLiteArenaRw\n ├ Shape: {{1,4}}\n ├ Scale: {}\n"
    tensor += " ├ ZeroPoint: -128\n └ Bytes: 4\n"
    outputs = tensor.format(0, "boxes", 2.5) + tensor.format(1, "scores", "1e-05")
    run = one(f"# of input tensors: 1\n{tensor.format(0, 'x', 0.5)}# of output tensors: 2\n{outputs}")
    assert run.inputs + run.outputs == tuple(
        Tensor(name, (1, 4), "int8", scale, -128, 4) for name, scale in (("x", 0.5), ("boxes", 2.5), ("scores", 1e-5))
    )
