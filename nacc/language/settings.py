"""Overrides the constants of a file, as `--set` asks."""

import contextvars
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from nacc.errors import NaccError
from nacc.files.text import check_known
from nacc.frontend.expression import as_expression
from nacc.ir.build import float_array
from nacc.language.library import BUILTINS
from nacc.language.machine import Machine
from nacc.language.parser import parse
from nacc.language.syntax import Module, Statement
from nacc.language.values import Value, expression


def apply_settings(module: Module, settings: Mapping[str, Any]) -> Module:
    """The module, with each value in place of the expression of the constant of its name."""
    if not settings:
        return module
    constants = [each.name for each in module.statements if each.kind == "const"]
    check_known(settings, constants, "const")
    statements = (
        each._replace(code=[("literal", _value(each, settings[each.name]), each.place)])
        if each.kind == "const" and each.name in settings
        else each
        for each in module.statements
    )
    return module._replace(statements=tuple(statements))


def _value(constant: Statement, setting: Any) -> Value:
    """Text is read as an expression, unless the constant is itself text, such as a file's name."""
    kind, written, _ = constant.code[-1]
    if kind == "literal" and isinstance(written, str) and isinstance(setting, str | os.PathLike):
        return str(setting)
    try:
        if isinstance(setting, str):
            return contextvars.copy_context().run(_evaluated, setting)
        if np.isnan(float_array(setting)).any():
            raise NaccError("it is NaN or missing")
        return as_expression(setting)
    except NaccError as error:
        raise NaccError(
            f"{constant.name} cannot be set to {setting!r:.60}: {error.message}",
            "Give a number such as 1e-3, or an array such as [1, 2].",
        ) from None


def _evaluated(text: str) -> Value:
    module = parse(f"output {text}", "")
    if len(module.statements) > 1 or module.definitions:
        raise NaccError("it is more than one expression")
    return expression(Machine({}, BUILTINS).run(module.statements[0].code)[0])
