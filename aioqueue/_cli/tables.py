"""Tables: drawn by rich on a terminal, and as plain columns elsewhere."""

from collections.abc import Sequence

from aioqueue._cli import output

Cell = str | int | float
"""Text, a count, or seconds."""


def print_table(headers: Sequence[str], rows: Sequence[Sequence[Cell]]) -> None:
    """Print `rows`, less the columns that are empty throughout."""
    columns = [
        (header, [text(cell) for cell in cells], not isinstance(cells[0], str))
        for header, *cells in zip(headers, *rows, strict=True)
        if any(cell != "" for cell in cells)
    ]
    if output.on_terminal():
        from aioqueue._cli import terminal

        terminal.print_columns(columns)
        return
    padded = []
    for header, texts, numeric in columns:
        cells = [header.upper(), *texts]
        width = max(map(len, cells))
        padded.append([cell.rjust(width) if numeric else cell.ljust(width) for cell in cells])
    output.say(*("  ".join(row).rstrip() for row in zip(*padded, strict=True)))


def text(cell: Cell) -> str:
    if isinstance(cell, str):
        return output.printable(cell)
    if isinstance(cell, int):
        return f"{cell:,}"
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if cell >= 2 * length:
            return f"{cell / length:.0f} {unit}"
    return f"{cell:.1f} s"
