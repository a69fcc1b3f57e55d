"""Copies a graph with changes, and keeps the marks that tell the tape what is convex."""

from collections.abc import Callable, Sequence

from nacc.ir.node import Named, Node


def depth_first[Key](
    roots: Sequence[Key], needs: Callable[[Key], Sequence[Key]]
) -> dict[Key, Sequence[Key]]:
    """Each key after those that it needs, in an order that depends on the function alone."""
    found: dict[Key, Sequence[Key]] = {}
    pending: list[tuple[Key, Sequence[Key] | None]] = [(root, None) for root in reversed(roots)]
    while pending:
        key, needed = pending.pop()
        if needed is not None:
            found[key] = needed
        elif key not in found:
            needed = needs(key)
            pending += [(key, needed), *((each, None) for each in reversed(needed))]
    return found


def parts(node: Node) -> tuple[Node, ...]:
    """Its operands, and then the arguments of its mark."""
    return (*node.operands, *node.arguments) if isinstance(node, Named) else node.operands


def copied(node: Node, new_parts: Sequence[Node]) -> Node:
    if not isinstance(node, Named):
        return node.rebuilt(new_parts)
    made = Named(new_parts[0], new_parts[1], node.function, new_parts[2:])
    made.place = node.place
    return made
