"""Lists of tensors, which TensorRT does not have."""

from __future__ import annotations

import math

from ...rule import Body, Builder, Decline, Node, Replacement, Size, Value, rule

_HELP = "use `stack`, `cat` or indexing in place of a Python list whose length is dynamic"


@rule("SequenceAt", "SequenceLength", "ConcatFromSequence")
def tensor_sequences(node: Node, op: Builder) -> Replacement:
    """Reads a list's elements straight from the tensors that it was made of, so that no list is left.

    `split`, `chunk`, `unbind` and `tensor_split` with dynamic sizes are exported as sequences, as are a scripted
    model's lists. An element of a split is a Slice, also at a computed position.

        SequenceAt(SplitToSequence(x, [a, b]), 1)   →   Slice(x, a : a + b)
    """
    sequence = node.inputs[0]
    split = sequence.made_by("SplitToSequence")
    if node.op == "SequenceLength":
        return op.size(_count(op, split) if split else len(_elements(op, sequence)))
    if node.op == "SequenceAt":
        position = _position(node.inputs[1])
        if split:
            return _part(op, split, position if op.at_most(0, position) else position % _count(op, split))
        elements = _elements(op, sequence)
        return (
            elements[position]
            if isinstance(position, int)
            else op.Gather(_stack(op, elements, 0), node.inputs[1], axis=0)
        )
    axis, stacks = node.attrs["axis"], node.attrs.get("new_axis", 0)
    if split and _unbinds(split):
        return _rejoined(op, split, axis, stacks)
    if split and not stacks and axis % split.inputs[0].rank == _axis(split):
        return split.inputs[0]
    elements = _elements(op, sequence)
    return _stack(op, elements, axis) if stacks else op.Concat(*elements, axis=axis)


def _position(value: Value) -> Size:
    if value.sizes is None:
        raise Decline("the position in the list depends on the data", _HELP)
    return value.sizes[0]


def _axis(split: Node) -> int:
    return int(split.attrs.get("axis", 0) % split.inputs[0].rank)


def _unbinds(split: Node) -> bool:
    return split.input(1) is None and not split.attrs.get("keepdims", 1)


def _count(op: Builder, split: Node) -> Size:
    length, sizes = split.inputs[0].shape[_axis(split)], split.input(1)
    if sizes is None:
        return length
    return sizes.shape[0] if sizes.rank else (length + _position(sizes) - 1) // _position(sizes)


def _part(op: Builder, split: Node, position: Size) -> Value:
    x, sizes, axis = split.inputs[0], split.input(1), _axis(split)
    if _unbinds(split):
        return op.Gather(x, op.size(position), axis=axis)
    if sizes is None or sizes.rank == 0:
        step = 1 if sizes is None else _position(sizes)
        return op.slice(x, axis, position * step, (position + 1) * step)
    if sizes.sizes is not None and isinstance(position, int):
        return op.slice(x, axis, sum(sizes.sizes[:position]), sum(sizes.sizes[: position + 1]))
    before = op.Less(op.Range(0, sizes.shape[0], 1), position)
    start = op.ReduceSum(op.Where(before, sizes, 0), keepdims=0)
    return op.slice(x, axis, start, op.Add(start, op.Gather(sizes, op.size(position), axis=0)))


def _elements(op: Builder, sequence: Value) -> list[Value]:
    edits = []
    while edit := sequence.made_by("SequenceInsert", "SequenceErase"):
        edits.append(edit)
        sequence = edit.inputs[0]
    if start := sequence.made_by("SequenceConstruct", "SequenceEmpty"):
        elements = list(start.inputs)
    elif (split := sequence.made_by("SplitToSequence")) and isinstance(count := _count(op, split), int):
        elements = [_part(op, split, position) for position in range(count)]
    else:
        raise Decline("the list's length is not constant", _HELP)
    for edit in reversed(edits):
        inserts = edit.op == "SequenceInsert"
        where, default = (edit.input(2), len(elements)) if inserts else (edit.input(1), -1)
        position = default if where is None else _position(where)
        if not isinstance(position, int):
            raise Decline("the list is edited at a position that is not constant", _HELP)
        if inserts:
            elements.insert(position, edit.inputs[1])
        else:
            del elements[position]
    return elements


def _stack(op: Builder, elements: list[Value], axis: int) -> Value:
    return op.Concat(*(op.Unsqueeze(element, [axis]) for element in elements), axis=axis)


def _rejoined(op: Builder, split: Node, axis: int, stacks: bool) -> Value:
    x = split.inputs[0]
    axis %= x.rank if stacks else x.rank - 1
    perm = [other for other in range(x.rank) if other != _axis(split)]
    perm.insert(axis, _axis(split))
    x = op.Transpose(x, perm=perm)
    return x if stacks else op.reshape(x, [*x.shape[:axis], math.prod(x.shape[axis : axis + 2]), *x.shape[axis + 2 :]])


@rule("Loop")
def loop_appends(node: Node, op: Builder) -> Replacement:
    """Turns a list that a counted Loop appends to, once in each turn, into the Loop's stacked output.

    for t in range(n): outputs.append(y)   →   outputs = unbind(Loop(n) scanning y)
    """
    body: Body = node.attrs["body"]
    carried = range(len(node.inputs) - 2)
    appends = {index: append for index in carried if (append := _append(node, body, index))}
    if not appends:
        return None
    if node.input(0) is None or (
        node.input(1) and body.outputs[0] is not body.inputs[1] and body.outputs[0].ints != (1,)
    ):
        raise Decline("the list grows in a loop whose number of turns depends on the data", _HELP)
    kept = [index for index in carried if index not in appends]

    def step(op: Builder, iteration: Value, *state: Value) -> tuple[None, list[Value], list[Value]]:
        inputs = [state[kept.index(index)] if index in kept else node.inputs[2 + index] for index in carried]
        results = op.inline(body, iteration, op.constant(True), *inputs)[1:]
        added = [insert.inputs[1] for index in appends if (insert := results[index].producer)]
        return None, [results[index] for index in kept], [*added, *results[len(carried) :]]

    results = op.loop(node.inputs[0], None, [node.inputs[2 + index] for index in kept], step)
    lists = [op.SplitToSequence(stacked, axis=0, keepdims=0) for stacked in results[len(kept) : len(carried)]]
    by_index = dict(zip([*kept, *appends], [*results[: len(kept)], *lists], strict=True))
    return [*(by_index[index] for index in carried), *results[len(carried) :]]


def _append(loop: Node, body: Body, index: int) -> Node | None:
    """The one use of this carried list, if it starts empty and that use appends to it."""
    state, insert = body.inputs[2 + index], body.outputs[1 + index].made_by("SequenceInsert")
    if not insert or not loop.inputs[2 + index].made_by("SequenceEmpty") or insert.input(2) is not None:
        return None
    return insert if list(state.users) == [insert] and len(insert.outputs[0].users) == 1 else None
