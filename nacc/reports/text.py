"""Small pieces of wording that all the reports share."""

from rich.cells import cell_len, set_cell_size

from nacc.ir.node import Shape


def printable(text: str) -> str:
    """Spells out control characters, which would otherwise steer a terminal or reorder a line."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def shortened(text: str, width: int) -> str:
    """Printable text of at most `width` columns."""
    text = printable(text[: 2 * width])
    return text if cell_len(text) <= width else set_cell_size(text, width - 1).rstrip() + "…"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def shape_text(shape: Shape) -> str:
    return "\N{MULTIPLICATION SIGN}".join(map(str, shape))


def shaped(name: str, shape: Shape) -> str:
    """A name, followed by its shape unless it is a scalar."""
    return shortened(name, 24) + (f"[{shape_text(shape)}]" if shape else "")
