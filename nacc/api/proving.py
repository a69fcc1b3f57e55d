"""Properties of an ONNX network that are written in VNN-LIB."""

import os
from typing import TYPE_CHECKING

from nacc.api.arguments import checked_seed, expect
from nacc.api.circuit import FilePath

if TYPE_CHECKING:
    from nacc.bounds.results import Proof


def prove(
    network: FilePath,
    specification: FilePath,
    *,
    time_limit: float | None = None,
    threads: int | None = None,
    seed: int = 0,
) -> Proof:
    """Decides whether the specification has no counterexample. Either file may be gzipped."""
    from nacc.bounds import proving
    from nacc.language.vnnlib import read_specification

    expect("network", network, str | os.PathLike, "the name of a file")
    expect("specification", specification, str | os.PathLike, "the name of a file")
    programs = read_specification(os.fspath(network), os.fspath(specification), checked_seed(seed))
    return proving.prove(programs, time_limit, threads)
