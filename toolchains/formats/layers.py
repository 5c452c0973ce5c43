"""A model as a list of layers, in any format. Messages name these, and a graph is cut between them."""

from collections.abc import Collection, Mapping, Sequence
from typing import TypedDict


class Layer(TypedDict):
    """An operator that works on the values of the model's inputs. Layers are listed in an order in which they run."""

    op: str
    name: str
    """The node's own name, if the format has one."""
    reads: list[str]
    writes: list[str]
    ends: list[str]
    """Those of `writes` that can be made outputs of the model."""
    real: bool
    """True if it gives real numbers, and not indices or a mask."""
    weighted: bool
    """True if it is a convolution or a matrix product, which is the work that an NPU is for."""
    details: str


def details(attributes: Mapping[str, object], given: Sequence[object], made: Sequence[object]) -> str:
    shapes = [f"{list(given)} to {list(made)}"] if given and made else []
    return ", ".join([*(f"{key} = {value}" for key, value in attributes.items()), *shapes])


def shown(layer: Layer) -> str:
    return f'{layer["op"]} "{layer["writes"][0]}"' + (f" ({layer['details']})" if layer["details"] else "")


def from_on(layers: Sequence[Layer], first: Collection[int]) -> set[int]:
    """Gives those places in the list, and the places of all layers that depend on them."""
    places, written = set(), set[str]()
    for place, layer in enumerate(layers):
        if place in first or written.intersection(layer["reads"]):
            places.add(place)
            written.update(layer["writes"])
    return places


def find(layers: Sequence[Layer], names: Collection[str]) -> list[int | None]:
    """Gives the place of the layer that each tensor or node of a converted model was made for.

    Tools keep the source's names, and add to their ends.
    """
    places = {layer["name"]: place for place, layer in enumerate(layers) if layer["name"]}
    places |= {name: place for place, layer in enumerate(layers) for name in layer["writes"]}

    def place_of(name: str) -> int | None:
        stems = (name[:end] for end in range(len(name), 0, -1) if not name[end : end + 1].isalnum())
        return next((places[stem] for stem in stems if stem in places), None)

    return list(map(place_of, names))
