"""Blocks of lines that look the same in every command."""

from collections.abc import Container, Iterable, Sequence

from proveout._cli.output.cells import cells, table
from proveout._cli.output.style import Style
from proveout_common.text.i18n import _


def titled_table(rows: Sequence[Sequence[str]], style: Style, *, right: Container[int] = ()) -> list[str]:
    """The first row has the columns' titles."""
    return table([[style.paint("dim", title) for title in rows[0]], *rows[1:]], right=right)


def next_steps(steps: Iterable[tuple[str, str]], style: Style, width: int) -> list[str]:
    """Commands to type, each with its reason. None is cut: where they do not fit, the reasons go above."""
    rows = [[style.paint("active", command), style.paint("dim", f"# {why}")] for command, why in steps]
    if not rows:
        return []
    lines = table(rows, indent="  ")
    if max(map(cells, lines)) > width:
        lines = [f"  {cell}" for row in rows for cell in reversed(row)]
    return [_("Next:"), *lines]
