"""The `nacc` command. Only this package prints."""

import io
import os
import sys
import traceback
from collections.abc import Sequence

import click

from nacc import __version__
from nacc.cli import bounding, circuits, proving, results, solving, watchdog
from nacc.cli.output import BAD_INPUT, FAULT, INTERRUPTED, fail
from nacc.errors import NaccError


@click.group(
    commands=[
        circuits.compile_,
        circuits.check,
        circuits.eval_,
        bounding.analyze,
        proving.prove,
        solving.solve,
        results.show,
        results.verify,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit status: 0 for yes, 1 for a well-founded no, 2 for bad input, 130 after Ctrl-C.",
)
@click.version_option(__version__, prog_name="nacc")
def nacc() -> None:
    """Compile, bound and minimise nonsmooth functions, and prove the answer stationary."""


def run(arguments: Sequence[str]) -> int:
    """Runs one command in this process, and returns its exit status."""
    as_json = "--json" in arguments
    try:
        return int(nacc.main(arguments, "nacc", standalone_mode=False) or 0)
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "nacc"
        advice = f"Run `{command} --help` for the options." if arguments else ""
        fail(NaccError(error.format_message(), advice), as_json)
    except NaccError as error:
        fail(error, as_json)
    except MemoryError:
        fail(NaccError("there is not enough memory", "Use fewer rows or smaller arrays."), as_json)
    except click.Abort, KeyboardInterrupt:
        fail(NaccError("interrupted"), as_json)
        return INTERRUPTED
    return BAD_INPUT


def main() -> None:
    arguments = sys.argv[1:]
    as_json = "--json" in arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    watchdog.start(lambda: fail(NaccError("interrupted"), as_json))
    try:
        status = run(arguments)
        sys.stdout.flush()
    except Exception as error:
        if isinstance(error, OSError) and not _can_print():
            fail(NaccError(f"cannot write the output: {str(error.strerror).lower()}"))
            watchdog.leave(BAD_INPUT)
        # Python's own status, 1, would pass for a well-founded no.
        traceback.print_exc()
        fail(NaccError(f"nacc itself failed: {error!r}", "Please report this."), as_json)
        status = FAULT
    watchdog.leave(status)


def _can_print() -> bool:
    """If not, what is waiting is dropped, or Python would fail on it again as it exits."""
    try:
        sys.stdout.flush()
        os.write(sys.stdout.fileno(), b"")
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return False
    return True
