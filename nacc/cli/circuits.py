"""The commands that need only a circuit: compile, check and eval."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import numpy as np

from nacc.api import Circuit
from nacc.api.export import array_path, module_text, numba_text
from nacc.cli import output as out
from nacc.cli.invocation import PATH, Invocation, command
from nacc.errors import NaccError
from nacc.files.atomic import write_text
from nacc.reports.numbers import at_least

if TYPE_CHECKING:
    from nacc.rules import RuleReport

_WIDTH = 1e-3
_SHOWN_BREACHES = 5
_strict_option = click.option(
    "--strict", is_flag=True, help="Exit with status 1 unless all six rules hold."
)


@command("compile", takes_scheduler=False)
@_strict_option
@click.option("-o", "--output", type=PATH, help="Write a Python module, or the emitted stage.")
@click.option(
    "--emit",
    type=click.Choice(["nac", "dot", "llvm", "numba"]),
    help="Print this stage. numba is a module of plain loops that does not need nacc.",
)
@click.option(
    "--smoothing", default=0.0, metavar="WIDTH", help="Write or emit the softrelu variant."
)
def compile_(
    invocation: Invocation, strict: bool, output: str | None, emit: str | None, smoothing: float
) -> int:
    """Validate, bound and build both variants of a circuit."""
    invocation.check_outputs(output)
    circuit = invocation.circuit
    rules = circuit.check()
    refused = strict and not rules.strict
    written = output is not None and not refused
    arrays = array_path(output) if output and emit == "numba" and written else None
    if arrays:
        invocation.check_outputs(output, str(arrays))
    if emit:
        facts = {"text": _stage(circuit, emit, smoothing, arrays)}
    else:
        facts = _summary(invocation, smoothing or _WIDTH)
    if output is not None and written:
        write_text(output, facts["text"] if emit else module_text(circuit.program, smoothing))
    if invocation.as_json:
        out.say_json(rules.as_dict() | facts)
    elif not emit:
        _say_summary(invocation.source, rules, facts)
    elif output is None:
        click.echo(facts["text"].rstrip("\n"))
    if written and not invocation.as_json:
        out.say(f"Wrote {output}.")
    if refused and (emit or output):
        out.say("The circuit is not strict. Run `nacc check` to see why.", stderr=True)
    return out.NO if refused else out.YES


def _stage(circuit: Circuit, stage: str, smoothing: float, arrays: Path | None) -> str:
    if stage == "nac":
        from nacc.language.printer import write_program

        return write_program(circuit.program)
    if stage == "dot":
        from nacc.reports.drawing import dot

        return dot(circuit.program)
    if stage == "numba":
        return numba_text(circuit.program, smoothing, arrays)
    return circuit.compile(smoothing).llvm()


def _summary(invocation: Invocation, width: float) -> dict[str, Any]:
    from nacc.bounds.recursive.constants import recursive_constants, why_infinite

    circuit = invocation.circuit
    lower, upper = circuit.program.region.closed()
    assumed = bool(np.isinf([circuit.lower, circuit.upper]).any())
    constants = recursive_constants(circuit.program, lower, upper)
    finite = np.isfinite([constants.bound, constants.lipschitz]).all()
    return {
        "recursive": {"bound": constants.bound, "lipschitz": constants.lipschitz},
        "why_infinite": None if finite else why_infinite(circuit.program, lower, upper),
        "box_assumed": assumed,
        "kernels": {
            variant: circuit.compile(smoothing, invocation.threads).summary()
            for variant, smoothing in (("relu", 0.0), ("softrelu", width))
        },
    }


def _say_summary(source: str, rules: RuleReport, facts: dict[str, Any]) -> None:
    bound, lipschitz = map(at_least, facts["recursive"].values())
    box = "within 1 of the start where the box is open" if facts["box_assumed"] else "over the box"
    out.say(_heading(source, rules))
    out.say_rows(
        [
            ("gates", ", ".join(f"{n:,} {kind}" for kind, n in rules.gates.items() if n)),
            ("rules", _verdict(rules) + "; `nacc check` says where" * (not rules.strict)),
            ("bound", f"|f| <= G = {bound}, {box}"),
            ("Lipschitz", f"L = {lipschitz}; `nacc analyze` gives tighter bounds"),
            *([("", facts["why_infinite"])] if facts["why_infinite"] else []),
            *((f"{variant} kernel", summary) for variant, summary in facts["kernels"].items()),
        ]
    )


def _heading(source: str, rules: RuleReport) -> str:
    return f"{source}: dimension {rules.dimension:,}, size {rules.size:,}, relus {rules.relus:,}"


def _verdict(rules: RuleReport) -> str:
    broken = sorted({violation.rule for violation in rules.violations})
    if not broken:
        return "strict: all six rules hold"
    return f"not strict: breaks {', '.join(map(_rule_name, broken))}"


def _rule_name(number: int) -> str:
    return f"rule {number}" if number else "the definition"


@command("check")
@_strict_option
def check(invocation: Invocation, strict: bool) -> int:
    """Hold a circuit to the six rules, and locate each breach."""
    rules = invocation.circuit.check()
    if invocation.as_json:
        out.say_json(rules.as_dict())
    else:
        out.say(_heading(invocation.source, rules) + "\n")
        _say_rules(rules)
        out.say("\n" + _verdict(rules), "green" if rules.strict else "yellow")
        if not rules.strict:
            out.say("It can still be compiled, bounded, solved and certified.")
    return out.NO if strict and not rules.strict else out.YES


def _say_rules(rules: RuleReport) -> None:
    from nacc.rules import RULES

    for number, statement in RULES.items():
        breaches = [violation for violation in rules.violations if violation.rule == number]
        if breaches:
            out.say(f"{_rule_name(number)} broken  {statement}", "yellow")
        elif number:
            out.say(f"rule {number} holds   {statement}")
        for breach in breaches[:_SHOWN_BREACHES]:
            place = breach.place
            out.say(
                f"  {place}: {breach.message}\n{place.excerpt()}"
                if place
                else f"  {breach.message}"
            )
        if len(breaches) > _SHOWN_BREACHES:
            out.say(f"  and {len(breaches) - _SHOWN_BREACHES:,} more, which --json lists")


@command("eval")
@click.option("--at", type=PATH, help="The point: a .npy, a .csv or a result [default: the start].")
@click.option("--smoothing", default=0.0, metavar="WIDTH", help="Use softrelu of this width.")
def eval_(invocation: Invocation, at: str | None, smoothing: float) -> int:
    """Print the value and the gradient at a point."""
    circuit = invocation.circuit
    x = circuit.start if at is None else circuit.pack(at)
    value, gradient = circuit.compile(smoothing, invocation.threads).value_and_grad(x)
    if not np.isfinite(value):
        # Evaluating node by node raises an error that names the line.
        circuit.program.values([circuit.program.output], x)
        raise NaccError("the value is not finite at this point", "Move the point.")
    if invocation.as_json:
        out.say_json({"value": value, "x": x, "gradient": gradient})
    else:
        out.say(f"value = {value!r}\n\nat")
        out.say_variables(circuit.unpack(x))
        out.say("\ngradient")
        out.say_variables(circuit.unpack(gradient))
    return out.YES
