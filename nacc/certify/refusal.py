"""Why a tier of arithmetic could not prove something about a point."""

from __future__ import annotations

from nacc.graph.node import Map, Node, Reduce


class UndecidedError(Exception):
    """Its text completes a sentence that begins with the point's name."""


class KinkError(UndecidedError):
    """Exact arithmetic found a tie that it could not prove harmless."""


def describe(node: Node) -> str:
    """Such as "the relu at net.nac:4:9"."""
    assert isinstance(node, Map | Reduce)
    name = node.gate.name if isinstance(node, Map) else node.kind
    return f"the {name} at {node.place}" if node.place else f"`{name}`"


def on_kink(node: Node) -> UndecidedError:
    return KinkError(
        f"lies on a kink of {describe(node)}, as far as can be told, "
        "so f is not proven differentiable there"
    )


def outside_domain(node: Node) -> UndecidedError:
    return UndecidedError(f"is not proven to lie strictly inside the domain of {describe(node)}")
