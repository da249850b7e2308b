from __future__ import annotations

from ...rule import Body, Builder, Node, Replacement, rule


@rule("If", phase="finish")
def separate_if_from_loop(node: Node, op: Builder) -> Replacement:
    """Puts an Identity between an If and a later Loop whose body reads its result.

    TensorRT otherwise fails with "No nesting relationship".

        Loop { Add(v, If(...)) }  ->  Loop { Add(v, Identity(If(...))) }
    """
    copies = {}
    for output in node.outputs:
        if any(_in_a_loop(user.body, node.body) for user in output.users):
            copies[output] = op.Identity(output)
            op.nodes[-1].marks.add("separates")
    return copies


def _in_a_loop(body: Body, outermost: Body) -> bool:
    while body is not outermost and body.owner:
        if body.owner.op != "If":
            return True
        body = body.owner.body
    return False
