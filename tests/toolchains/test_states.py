import pytest

from toolchains.states import possible_states

DATA, STATE = (1, 257), (1, 128)


@pytest.mark.parametrize(
    ("inputs", "outputs", "pairs"),
    [
        ({"x": DATA}, {"y": DATA}, []),
        ({"a": DATA, "b": STATE, "d": STATE}, {"p": DATA, "q": STATE, "r": STATE}, [(1, 1), (2, 2)]),
        ({"state": STATE, "x": DATA}, {"next": STATE, "y": DATA}, [(0, 0)]),
        ({"x": DATA, "h0": STATE, "c0": STATE}, {"cn": STATE, "hn": STATE, "y": STATE}, [(1, 1), (2, 0)]),
    ],
)
def test_states_are_paired_by_their_names_or_else_by_their_order(inputs, outputs, pairs):
    assert possible_states(list(inputs.items()), list(outputs.items())) == pairs
