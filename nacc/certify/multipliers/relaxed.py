"""The bound that a certificate for a relaxation proves of the written program.

The relaxation has a threshold for each sum of the largest, and of long data only the `rows`.
"""

from typing import NamedTuple

import numpy as np

from nacc.certify.form import MalformedError, read_point
from nacc.certify.multipliers.bound import global_bound
from nacc.certify.multipliers.check import checked
from nacc.certify.multipliers.expansion import Expansion, total
from nacc.certify.multipliers.tangent import reduced
from nacc.claims import Evidence
from nacc.ir.node import Array
from nacc.program.program import Program
from nacc.rigorous.environment import proof_environment
from nacc.rigorous.rounding import round_down
from nacc.tape.building import make_tape
from nacc.tape.lifting import lifted
from nacc.tape.rows import row_terms
from nacc.tape.table import Tape


class RelaxedTape(NamedTuple):
    """The objective is at least the tape's plus t . (y - tangent), for some t within `doubt`."""

    tape: Tape
    doubt: Array
    tangent: Array

    def lower_bound(self, evidence: Evidence) -> float:
        slopes, multipliers, anchor, *_ = checked(self.tape, evidence)
        if anchor is None:
            raise MalformedError("the certificate of a relaxation needs an anchor")
        with proof_environment():
            bound = global_bound(
                Expansion(self.tape, anchor, slopes, multipliers, linear_term=self.doubt)
            )
            if self.doubt.any():
                shift = total(self.doubt * np.abs(anchor - self.tangent), 2)
                return float(round_down(bound.value - shift))
            return max(bound.value, self.tape.least_value)


def relaxation(program: Program, evidence: Evidence, threads: int | None) -> RelaxedTape:
    assert evidence.rows is not None
    program, rows = lifted(program), np.asarray(evidence.rows)
    doubt = tangent = np.zeros(program.dimension)
    with proof_environment():
        if rows.size:
            terms = row_terms(program, rows.size)
            are_in_order = terms and (np.diff([-1, *rows, terms.length]) > 0).all()
            if not (terms and are_in_order and not (rows % 1).any()):
                raise MalformedError("the rows are not those of the circuit's data, in order")
            tangent = read_point(program, evidence.tangent)
            found = reduced(terms, rows.astype(int), tangent, threads)
            program, doubt = found.program(terms), found.doubt
        if not (tape := make_tape(program)):
            raise MalformedError("the certificate keeps too many rows to check")
    return RelaxedTape(tape, doubt, tangent)
