"""Words for what went wrong in a file, with the fix for habits from other languages."""

import re
from collections.abc import Collection

from lark import UnexpectedInput, UnexpectedToken

from nacc.errors import NaccError, Place, Source, current_place
from nacc.files.text import suggestion
from nacc.frontend.refusals import function_advice
from nacc.language.syntax import Module

_NO_BRANCHES = "Write the choice with where(condition, a, b), max, min, abs, clip or relu."
_MODULES = r"(?:np|numpy|jnp|jax|torch|math|nacc|F)"
_KEYWORDS = ("const", "data", "input", "bias", "def", "for", "require", "output")

# Each pattern is searched for in the line, where a newline marks the point at which parsing
# stopped. The first that is found gives the advice, which may quote its groups.
_HABITS = {
    r"\n\^": "Write a power with **, as in x ** 2.",
    rf"\b({_MODULES}(?:\.\w+)*\.)(\w+)\n\(": r"Write \2(...) without `\1`.",
    r"\.(\w+)\n\(": r"Arrays have no methods. Write \1(x, ...) for x.\1(...).",
    r"^\s*(?:import|from)\b": "There is nothing to import: all the functions are built in.",
    r"^\s*(?:if|else|elif|while)\b|\n(?:if\b|\?)": _NO_BRANCHES,
    r"^\s*(?:return|minimi[sz]e)\b": "Write `output` before the value to minimise.",
    r"^\s*maximi[sz]e\b": "nacc minimises. Write `output -(...)` to maximise.",
    r"^\s*(?:subject\b|s\n?\.t\.|assert\b|constraint\b)": "Write `require a <= b`.",
    r"^\s*def\b[^=]*\n": "Write a function on one line, as in `def f(a, b) = a * b`.",
    r"^\s*for\b[^{]*\n": "Write a loop as `for k in range(n) { ... }`.",
    r"\nfor\b": "There are no comprehensions. Work on whole arrays, as in sum(abs(x)).",
    r"^\s*(\w+)\s*\n([-+*/])=": r"Write `\1 = \1 \2 ...`.",
    r"^\s*\w+\n\[.*\]\s*=": "An array cannot be changed in place. Build it with concat or stack.",
    r"^\s*(input|bias)\s+\w+\s*\n\(": r"Put the shape in square brackets, as in `\1 x[3, 2]`.",
    r"^\s*(input|bias)\b[^(]*\n,": r"Declare one name a line, as in `\1 x[3] in [0, 1] = 0.5`.",
    r"^\s*(input|bias)\s+\w+\s*(?:\[[^]]*\]\s*)?\n|^\s*(input|bias)\b.*(?:\bin\b.*\n|\nin\b)": (
        "A declaration reads `input x[shape] in [lo, hi] = start`, in this order."
    ),
    r"^\s*require\b[^<>=]*\n(?:=|$)": "A constraint compares two sides by <=, >= or ==.",
    r"\n(?:&|and\b)": "Multiply masks for `and`, as in (a > 0) * (b > 0).",
    r"\n(?:~|!(?!=))": "Write m == 0 for the opposite of a mask m.",
    r"\n(?:\||or\b)": "Write abs(x) for |x|, and max(a > 0, b > 0) for `or` of masks.",
    r"^\s*\n(?://|%|/\*)": "A comment starts with #.",
    r"^\s*\n[-+*/@]|[-+*/@]\s*(?:#.*)?\n$|\n\\": "To go on over several lines, use parentheses.",
    r"\w\n'": "Write x.T for a transpose.",
    r"\n[\"']": "Close the quotes on the same line.",
    r"\d\n,\d": "Write decimals with a point, as in 0.5.",
    r"[<>]=?[^<>]*\n[<>]": "Write a < b < c as (a < b) * (b < c).",
    r"\.\n[*/]": "* and / are elementwise already, and @ is the matrix product.",
    r"(?:\b[\d.]+|\))\s*\n[\w(]": "Write a product with *, as in 2 * x.",
}
_EXPECTED = {
    "NUMBER": "a value",
    "NAME": "a name",
    "EQUAL": "`=`",
    "TIMES": "an operator",
    "COMMA": "`,`",
    "RPAR": "`)`",
    "RSQB": "`]`",
}
_OTHER_NAMES = {
    "array": "the list alone, such as [1, 2]",
    "ln": "log(x)",
    "range": "arange(n) outside a `for`",
    "flatten": "reshape(x, -1)",
}


def syntax_error(error: UnexpectedInput, source: Source, unclosed: Place | None) -> NaccError:
    """`unclosed` is the innermost bracket that was open when parsing stopped."""
    token = error.token if isinstance(error, UnexpectedToken) else None
    place = Place(source, error.line, error.column, len(token or " "))
    before, after = place.text[: place.column - 1], place.text[place.column - 1 :]
    ended = token is not None and token.type == "$END"
    if unclosed and (ended or _begins_statement(place, unclosed)):
        bracket = unclosed.text[unclosed.column - 1]
        closing = {"(": ")", "[": "]", "{": "}"}[bracket]
        return NaccError(f"this `{bracket}` is never closed", f"Add the `{closing}`.", unclosed)
    shown = after[: min(place.length, 40)]
    found = f"`{shown}`" if shown.isprintable() else ascii(shown)
    message = f"unexpected {found}" if shown else "the line ends too soon"
    marked = f"{before[-200:]}\n{after[:200]}"
    for pattern, advice in _HABITS.items():
        if match := re.search(pattern, marked):
            return NaccError(message, match.expand(advice), place)
    accepted = error.accepts if isinstance(error, UnexpectedToken) else set()
    return NaccError(message, _expectation(before.strip(), accepted), place)


def _begins_statement(place: Place, unclosed: Place) -> bool:
    """Whether the parser ran on into a new statement, inside a bracket of an earlier line."""
    statement = rf"\s*(?:(?:{'|'.join(_KEYWORDS)})\s|\w+\s*=[^=]|}})"
    inside = unclosed.text[unclosed.column - 1] != "{" and unclosed.line < place.line
    return inside and bool(re.match(statement, place.text + " "))


def _expectation(before: str, accepted: set[str]) -> str:
    if "OUTPUT" in accepted or (before.isidentifier() and before not in _KEYWORDS):
        return suggestion(before, _KEYWORDS) or (
            "Write `output` before the value to minimise, or `name =` before a value to name it."
        )
    if "NUMBER" in accepted:
        accepted = accepted - {"NAME"}
    wanted = [words for terminal, words in _EXPECTED.items() if terminal in accepted]
    return f"Expected {' or '.join(wanted)} here." if wanted else "Remove it."


def unknown_name(name: str, known: Collection[str], functions: Collection[str]) -> NaccError:
    if name in functions:
        return NaccError(f"{name} is a function", f"Call it, as in {name}(x).")
    if re.fullmatch(_MODULES, name):
        return NaccError(f"{name} is not defined", f"Leave out `{name}.`: pi and inf are built in.")
    advice = f"Declare it above this line, as in `input {name}` or `const {name} = 1`."
    return NaccError(f"{name} is not defined", suggestion(name, known) or advice)


def unknown_function(name: str, known: Collection[str], values: Collection[str]) -> NaccError:
    if name in values:
        return NaccError(
            f"{name} is not a function", f"Index it as {name}[i], or multiply as {name} * (...)."
        )
    advice = (
        f"Write {_OTHER_NAMES[name]}." if name in _OTHER_NAMES else function_advice(name, known)
    )
    return NaccError(
        f"there is no function {name}", advice or f"Define it, as in `def {name}(z) = ...`."
    )


def axis_meant(name: str, axis: int) -> str:
    place = current_place.get()
    return (
        f"{name}(A, {axis}) on line {place and place.line} compares each element with {axis}. "
        f"To reduce along an axis, write {name}(A, axis={axis})."
    )


def missing_output(module: Module) -> NaccError:
    place, advice = Place(module.source, 1, 1), "End it with a line such as `output sum(abs(x))`."
    if module.statements:
        last = module.statements[-1]
        place = last.place
        if last.name == "output":
            advice = "Write `output` without the `=`."
        elif last.kind == "assignment":
            advice = f"If this is the value to minimise, add the line `output {last.name}`."
    return NaccError("the file has no output", advice, place)
