"""Why a tier of arithmetic could not prove something about a point."""

from nacc.ir.node import Node, operation_name


class UndecidedError(Exception):
    """Its text completes a sentence that begins with the point's name."""


class KinkError(UndecidedError):
    """Exact arithmetic found a tie that it could not prove harmless."""


def describe(node: Node) -> str:
    """Such as "the relu at net.nac:4:9"."""
    name = operation_name(node)
    return f"the {name} at {node.place}" if node.place else f"`{name}`"


def on_kink(node: Node) -> UndecidedError:
    return KinkError(
        f"lies on a kink of {describe(node)}, as far as can be told, "
        "so f is not proven differentiable there"
    )


def outside_domain(node: Node) -> UndecidedError:
    return UndecidedError(f"is not proven to lie strictly inside the domain of {describe(node)}")
