"""The prove command."""

import math
from typing import TYPE_CHECKING

import click

from nacc import api
from nacc.cli import output as out
from nacc.cli.invocation import PATH, Invocation, command
from nacc.errors import NaccError
from nacc.reports.numbers import at_least, at_most, nearest

if TYPE_CHECKING:
    from nacc.bounds.results import Proof

_STOPPED = {
    "time": "The time ran out. Raise --time-limit, or use a smaller box.",
    "work": "The default effort ran out. Give a --time-limit, or use a smaller box.",
    "precision": "The search can split no further: the least value may be 0, or undefined.",
    "size": "The circuit is too large, deep or extreme to search, so only intervals were tried.",
}


@click.argument("specification", metavar="[SPEC.vnnlib]", type=PATH, required=False)
@command("prove")
@click.option("--time-limit", type=float, metavar="SECONDS", help="Search for at most this long.")
def prove(invocation: Invocation, specification: str | None, time_limit: float | None) -> int:
    """Prove the output above 0, or an ONNX network safe under a VNN-LIB specification."""
    source, threads = invocation.source, invocation.threads
    is_network = source.lower().endswith((".onnx", ".onnx.gz"))
    if is_network != (specification is not None):
        raise NaccError(
            "prove takes a .nac file alone, or an .onnx file and then its specification",
            "Run `nacc prove net.nac`, or `nacc prove net.onnx spec.vnnlib`.",
        )
    if is_network and (invocation.constants or invocation.data or invocation.scheduler):
        raise NaccError("--set, --data and --scheduler apply only to a .nac file")
    with out.working("proving"):
        if specification is None:
            proof = invocation.circuit.prove(time_limit=time_limit, threads=threads)
        else:
            proof = api.prove(
                source, specification, time_limit=time_limit, threads=threads, seed=invocation.seed
            )
    if invocation.as_json:
        out.say_json(proof.as_dict())
    else:
        _say(proof, "the margin" if is_network else "the output")
        if proof.x is not None:
            out.say_variables({"X": proof.x} if is_network else invocation.circuit.unpack(proof.x))
            out.say("Those numbers are rounded: --json prints the exact point.")
    return out.YES if proof.status == "proven" else out.NO


def _say(proof: Proof, subject: str) -> None:
    bound = f"{subject} is at least {at_most(proof.lower_bound)}"
    if proof.fun is not None:
        out.say(f"Refuted: {subject} is at most {at_least(proof.fun)} at the point below.", "red")
    elif proof.stopped:
        out.say(f"Unknown: {bound}, and no counterexample was found.", "yellow")
        out.say(_STOPPED[proof.stopped])
    elif proof.lower_bound == math.inf:
        out.say("Proven, but only because no point of the box meets the constraints.", "green")
    else:
        out.say(f"Proven: {bound}.", "green")
    out.say(f"Subproblems: {proof.nodes:,}. Seconds: {nearest(proof.seconds, 2)}.")
