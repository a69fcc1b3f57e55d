"""The .nac language: from a file or a text to a program."""

import contextvars
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nacc import limits
from nacc.errors import current_place
from nacc.files.text import check_known, local_path, read_text
from nacc.floating import ieee_mode
from nacc.ir.collection import paused_collection
from nacc.language.interpreter import Interpreter
from nacc.language.loading import Loader
from nacc.language.parser import parse
from nacc.language.settings import apply_settings
from nacc.language.stored import stored_program
from nacc.program.program import Program
from nacc.streaming.workers import Workers

__all__ = ["load_program", "parse_program"]


def load_program(
    path: str | os.PathLike[str],
    *,
    set: Mapping[str, Any] | None = None,
    data: Mapping[str, Any] | None = None,
    seed: int = 0,
    workers: Workers | None = None,
) -> Program:
    """The program in a file, whose `load` calls are relative to it. See `parse_program`."""
    file = local_path(path)
    text = read_text(file, limits.SOURCE_BYTES)
    name = os.fspath(path)
    return parse_program(
        text, name=name, directory=file.parent, set=set, data=data, seed=seed, workers=workers
    )


@ieee_mode()
def parse_program(
    text: str,
    *,
    name: str = "<text>",
    directory: str | os.PathLike[str] | None = None,
    set: Mapping[str, Any] | None = None,
    data: Mapping[str, Any] | None = None,
    seed: int = 0,
    workers: Workers | None = None,
) -> Program:
    """`set` overrides constants by numbers, arrays or text, and `data` by arrays or paths."""
    replacements = data or {}

    def build() -> Program:
        module = apply_settings(parse(text, name), set or {})
        # The further loads of a statement, X.2 and so on, are known only once it has run.
        declared = [each.name for each in module.statements if each.kind == "data"]
        check_known((each.split(".")[0] for each in replacements), declared, "data")
        loader = Loader(module, Path(directory or ""), replacements, workers and workers.renewed())
        program = Interpreter(module, loader).program(seed)
        current_place.set(None)
        check_known(replacements, program.data, "data")
        return program

    def read() -> Program:
        # In a context of its own, the last place in this text cannot stick to later errors.
        return contextvars.copy_context().run(build)

    with paused_collection():
        return read() if set or data or workers else stored_program(text, name, seed, read)
