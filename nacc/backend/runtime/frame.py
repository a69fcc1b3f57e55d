"""The frame: one caller's scratch memory, under a header of words that native code reads."""

from enum import IntEnum

from nacc.backend.loops.statements import Base


class Field(IntEnum):
    """The header, after the addresses of the bases."""

    SCRATCH_SIZE = len(Base)
    THREADS = SCRATCH_SIZE + 1
    POOL = SCRATCH_SIZE + 2
    STEPS = SCRATCH_SIZE + 3
    VALUE_STEPS = SCRATCH_SIZE + 4
    DIMENSION = SCRATCH_SIZE + 5
    RELEASES_LOCK = SCRATCH_SIZE + 6  # Whether a call is long enough to let other threads run.
    BUSY = SCRATCH_SIZE + 7
    OUT_SIZE = SCRATCH_SIZE + 8
    NEW_ARRAY = SCRATCH_SIZE + 9


HEADER_WORDS = len(Base) + len(Field)
