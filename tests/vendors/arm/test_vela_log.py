from toolchains.vendors.arm.vela import worker

OLD = """\
Warning: TRANSPOSE 'pool' is not supported on the NPU. Placing on CPU instead
 - Only some permutations are supported
   Op has permutation [0 3 1 2]
Warning: Unsupported TensorFlow Lite semantics for ADD 'a;b'. Placing on CPU instead
 - Tensors must have a defined shape
Info: SIN 'wave' is a CPU only op
"""
NEW = """\
Warning (supported operators) operator: EXP, ofm: '387'
Reason: Operation has tensor with unsupported DataType Float32

CPU operators = 3 (3.4%)
"""


def test_reasons_are_read_from_both_generations():
    assert worker.reasons_in(OLD + NEW) == {
        "pool": "Only some permutations are supported Op has permutation [0 3 1 2]",
        "a;b": "Tensors must have a defined shape",
        "wave": "a CPU only op",
        "387": "Operation has tensor with unsupported DataType Float32",
    }
