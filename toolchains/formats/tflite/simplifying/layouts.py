"""Cancels changes of layout.

A TRANSPOSE or a RESHAPE only changes how its input is viewed. An operator that can work in any order of axes works in
the one that its largest operand is held in. So values move only for an operator that needs them in another order.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from toolchains.formats.tflite.graph import Graph, Node, Tensor
from toolchains.formats.tflite.rewrites import axes
from toolchains.formats.tflite.rewrites.parts import Nodes, alike, array, changed, holding, shaped
from toolchains.formats.tflite.rewrites.wiring import pruned, substituted
from toolchains.formats.tflite.schema import REDUCTIONS
from toolchains.formats.tflite.simplifying.views import View

Order = tuple[int, ...]
OutputOrder = Callable[[Tensor, Order], Order | None]
"""Given an output and the order in which its axes are held, it gives the order to deliver, or None for their own."""

_RESHAPES = ("EXPAND_DIMS", "RESHAPE", "SQUEEZE")


def cancel(graph: Graph, unsettled: Collection[Tensor] = (), output_order: OutputOrder | None = None) -> Graph:
    """A node stays as it is if it has a tensor whose shape is `unsettled`."""
    mover = _Mover()
    for node in graph.nodes:
        tensors = (*node.inputs, *node.outputs)
        if (
            any(each in unsettled or each.size <= 0 or each.scales or each.sparse for each in tensors)
            or not node.outputs
        ):
            mover.keep(node)
        else:
            mover.add(node)
    renamed, outputs = dict[Tensor, Tensor](), []
    for output in graph.outputs:
        view = mover.view(output)
        held = tuple(axis for group in view.layout(range(output.rank)) for axis in group)
        order = output_order(output, held) if output_order else None
        result = mover.tensor(view.transposed(order) if order else view)
        outputs.append(edge := shaped(output, result.shape) if order else output)
        if result is edge:
            continue
        if result.constant or result in (*graph.inputs, *graph.outputs, *renamed):
            mover.nodes.reshape(result, edge.shape, edge)
        else:
            renamed[result] = edge
    return pruned(replace(graph, nodes=substituted(mover.nodes, renamed), outputs=tuple(outputs)))


class _Mover:
    def __init__(self) -> None:
        self.nodes = Nodes()
        self._views: dict[Tensor, View] = {}
        self._carried_out: dict[View, Tensor] = {}

    def view(self, tensor: Tensor) -> View:
        return self._views.get(tensor) or View.of(tensor, tensor.shape)

    def tensor(self, view: View) -> Tensor:
        if view not in self._carried_out:
            self._carried_out[view] = view.carry_out(self.nodes)
        return self._carried_out[view]

    def _reshaped(self, view: View, shape: Sequence[int]) -> View:
        return view.reshaped(shape) or View.of(self.tensor(view), shape)

    def _in_place(self, tensor: Tensor) -> Tensor:
        return self.tensor(self._views[tensor]) if tensor in self._views else tensor

    def keep(self, node: Node) -> None:
        self.nodes.append(replace(node, inputs=tuple(map(self._in_place, node.inputs))))

    def add(self, node: Node) -> None:
        view, result = self.view(node.data), node.output
        if node.op in _RESHAPES and alike(node.data, result):
            self._views[result] = self._reshaped(view, result.shape)
        elif node.op == "TRANSPOSE" and node.input(1).values:
            self._views[result] = view.transposed(node.input(1).values)
        elif self._views.keys().isdisjoint(node.inputs):
            self.keep(node)
        elif node.op == "FULLY_CONNECTED" and node.input(1).constant and not node.option("weights_format"):
            self._dense(node, view)
        elif node.op in axes.ALONG_THE_LAST:
            last = (result.rank - 1,)
            self._follow(node, [view], [*(group for group in view.layout(last) if group != last), last])
        elif node.op in REDUCTIONS and not node.option("keep_dims") and not node.dynamic:
            kept = Nodes()
            kept.reshape(kept.reduce(node.op, node.data, node.input(1).values), result.shape, result)
            self._add_all(kept)
        elif node.op in ("SPLIT", "SPLIT_V") and not node.dynamic:
            parts, (axis,) = Nodes(), node.input(0 if node.op == "SPLIT" else 2).values
            starts = np.cumsum([0, *(each.shape[axis] for each in node.outputs)])
            for start, part in zip(starts.tolist(), node.outputs, strict=False):
                parts.part(node.data, axis, start, part.shape[axis], part)
            self._add_all(parts)
        elif given := axes.operands(node):
            self._any_order(node, given)
        else:
            self.keep(node)

    def _add_all(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            self.add(node)

    def _any_order(self, node: Node, given: Sequence[Tensor]) -> None:
        result = node.output
        views = [self._reshaped(self.view(each), axes.full_shape(each, result.rank)) for each in given]
        lead = max(views, key=lambda each: (not each.held.constant, each.held.size, not each.in_order))
        in_step = [(each.factors, each.axes) == (lead.factors, lead.axes) for each in views]
        if node.op in axes.ELEMENTWISE and all(
            step or each.held.size == 1 for step, each in zip(in_step, views, strict=True)
        ):
            shapes = (
                lead.held.shape if step else each.held.shape[: lead.held.rank]
                for step, each in zip(in_step, views, strict=True)
            )
            held = [self.nodes.reshape(each.held, shape) for each, shape in zip(views, shapes, strict=True)]
            self.nodes.append(changed(replace(node, outputs=(shaped(result, lead.held.shape),)), held))
            self._views[result] = replace(lead, held=self.nodes[-1].output)
        else:
            needed = {axis for axis, size in enumerate(result.shape) if size > 1} | axes.worked_on(node)
            layout = lead.layout(needed)
            if lead.held.size == 1:  # It has no order of its own, and the last axis suits the largest best.
                layout = [(axis,) for axis in sorted(range(result.rank), key=lambda axis: result.shape[axis] > 1)]
            self._follow(node, views, layout)

    def _follow(self, node: Node, views: Sequence[View], layout: axes.Layout) -> None:
        given = [self.tensor(each.in_layout(layout)) for each in views]
        if node.op == "PRELU" and given[1].constant and given[1].shape[:-3] == (1,):  # Delegates want no batch here.
            given[1] = self.nodes.reshape(given[1], given[1].shape[1:])
        self._views[node.output] = View.of(
            axes.add_in_layout(self.nodes, node, given, layout), node.output.shape, layout
        )

    def _dense(self, node: Node, view: View) -> None:
        """Its rows may come in any order, and its weights can take on the order of its columns."""
        weights, result = node.input(1), node.output
        if view.shape[:-1] != result.shape[:-1]:
            view = self._reshaped(view, (*result.shape[:-1], weights.shape[1]))
        last = (result.rank - 1,)
        layout = [*(group for group in view.layout(last) if group != last), last]
        rows = view.in_layout(layout)
        if (places := rows.places_in_last_axis()) is not None:
            weights, rows = holding(weights, array(weights)[:, np.argsort(places)]), View.of(rows.held, rows.shape)
        if result.size == result.shape[-1] and result.rank == 2:
            layout, rows = [(0,), last], self._reshaped(rows, (1, weights.shape[1]))
        held = shaped(result, axes.shape_in(result.shape, layout))
        given = (self.tensor(rows), weights, *map(self._in_place, node.inputs[2:]))
        self.nodes.append(changed(replace(node, outputs=(held,)), given, keep_num_dims=held.rank != 2))
        self._views[result] = View.of(held, result.shape, layout)
