"""Computes large intermediate values again in a later stage, so that memory does not hold them.

A loss such as a maximum over rows puts the backward pass in a stage of its own. Keeping every
row's activations for it would take memory in proportion to the rows.
"""

from collections.abc import Container, Sequence
from dataclasses import replace

from nacc.backend.loops.schedule import Stage, may_join
from nacc.backend.loops.statements import Access, Buffer, LoopStatement

LARGEST_KEPT = 1 << 20


def recompute_large_values(stages: Sequence[Stage]) -> None:
    earlier: dict[LoopStatement, None] = {}
    for stage in stages:
        copies = {buffer: Buffer(buffer.size) for buffer in _wanted(stage, earlier)}
        again = []
        for writer in earlier if copies else ():
            if copy := copies.get(writer.target.buffer):
                again.append(replace(writer, target=writer.target._replace(buffer=copy)))
                copy.writers.append(again[-1])
        stage.statements[:0] = again
        earlier.update(dict.fromkeys(stage.statements))
        for statement in stage.statements if copies else ():
            statement.terms = [
                term._replace(buffer=copies.get(term.buffer, term.buffer))
                if isinstance(term, Access)
                else term
                for term in statement.terms
            ]


def _wanted(stage: Stage, earlier: Container[LoopStatement]) -> set[Buffer]:
    """The large buffers of earlier stages that this one could compute block by block."""
    wanted: set[Buffer] = set()
    refused: set[Buffer] = set()
    readers = list(stage.statements)
    for reader in readers:
        for access in reader.reads():
            buffer = access.buffer
            # One number a row is cheaper to keep than another pass over the data.
            if buffer.size <= max(LARGEST_KEPT, stage.rows) or not buffer.writers:
                continue
            if not all(
                writer in earlier and not writer.call and may_join(writer, reader, access)
                for writer in buffer.writers
            ):
                refused.add(buffer)
            elif buffer not in wanted:
                wanted.add(buffer)
                readers += buffer.writers
    return wanted - refused
