from __future__ import annotations

import numpy as np

from ...rule import Builder, Node, Replacement, rule


@rule("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def classification_loss(node: Node, op: Builder) -> Replacement:
    """Writes out a classification loss.

    TensorRT has neither loss operator, which models use to score a given sequence or label.

        y = SoftmaxCrossEntropyLoss(x, labels)  →  y = ReduceMean(-GatherElements(LogSoftmax(x), labels))
    """
    x, labels, weight = node.inputs[0], op.cast(node.inputs[1], np.int64), node.input(2)
    scores = op.LogSoftmax(x, axis=1) if node.op == "SoftmaxCrossEntropyLoss" else x
    # With no index to ignore, the number of classes serves: it is never a label.
    ignored = op.Equal(labels, op.size(node.attrs.get("ignore_index", x.shape[1])))
    labels = op.Where(ignored, 0, labels)
    weights = op.Where(ignored, 0.0, op.constant(1, x.dtype) if weight is None else op.Gather(weight, labels))
    picked = op.Squeeze(op.GatherElements(scores, op.Unsqueeze(labels, [1]), axis=1), [1])
    loss = op.Where(ignored, 0.0, op.Neg(op.Mul(picked, weights)))
    reduction = node.attrs.get("reduction", "mean")
    if reduction != "none":
        loss = op.ReduceSum(loss, keepdims=0)
    if reduction == "mean":
        loss = op.Div(loss, op.ReduceSum(weights, keepdims=0))
    return [loss, scores][: len(node.outputs)]
