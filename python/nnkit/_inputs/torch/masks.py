"""``y[mask] = f(x[mask])`` as ``where(mask, f(x), y)``, whose sizes do not depend on the data."""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import Node

aten = torch.ops.aten


def select_in_place_of_masks(graph: torch.fx.Graph) -> None:
    """Rewrite each such assignment whose ``f`` is elementwise. The graph has no in-place edits."""
    for node in graph.find_nodes(op="call_function", target=aten.index_put.default):
        target, indices, value, *accumulates = node.args
        if any(accumulates) or not _is_whole_mask(indices, target):
            continue
        with graph.inserting_before(node):
            if whole := _unmasked(value, indices[0], {}):
                node.target, node.args = aten.where.self, (indices[0], whole, target)


def _is_whole_mask(indices: Any, tensor: Any) -> bool:
    if len(indices) != 1:
        return False
    mask, shape = indices[0].meta["val"], tensor.meta["val"].shape
    is_fixed = all(isinstance(size, int) for size in (*shape, *mask.shape))
    return is_fixed and mask.dtype == torch.bool and mask.shape == shape


def _unmasked(node: Node, mask: Node, done: dict[Node, Node | None]) -> Node | None:
    """Return a node that computes for every element what this one does for those of the mask."""
    if node in done:
        return done[node]
    value, found = node.meta.get("val"), None
    if not isinstance(value, torch.Tensor) or not value.ndim:
        found = node if isinstance(value, torch.Tensor) else None
    elif node.target is aten.index.Tensor:
        source: Any
        indices: Any
        source, indices = node.args
        found = source if _is_whole_mask(indices, source) and _same(indices[0], mask) else None
    elif torch.Tag.pointwise in getattr(node.target, "tags", ()):
        operands: Any = {x: _unmasked(x, mask, done) for x in node.all_input_nodes}
        if all(operands.values()):
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), operands.get)
            found = _add(node, node.target, args, kwargs)
    done[node] = found
    return found


def _same(a: Any, b: Any) -> bool:
    """Return whether two arguments are equal, as a mask is that is written out twice."""
    if a is b:
        return True
    if isinstance(a, Node) and isinstance(b, Node):
        is_pure = torch.Tag.nondeterministic_seeded not in getattr(a.target, "tags", ())
        is_alike = a.op == "call_function" and (a.target, a.kwargs) == (b.target, b.kwargs)
        return is_pure and is_alike and _same(a.args, b.args)
    if isinstance(a, (list, tuple)) and isinstance(b, (list, tuple)):
        return len(a) == len(b) and all(map(_same, a, b))
    return type(a) is type(b) and bool(a == b)


def _add(like: Node, operator: Any, args: Any, kwargs: Any) -> Node:
    node = like.graph.call_function(operator, args, kwargs)
    args, kwargs = torch.fx.node.map_arg((args, kwargs), lambda x: x.meta["val"])
    with like.meta["val"].fake_mode:
        node.meta = {"custom": like.meta.get("custom", {}), "val": operator(*args, **kwargs)}
    return node
