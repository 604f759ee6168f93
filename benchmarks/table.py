"""Results as text. Works on their JSON form, like the chart."""

from collections.abc import Iterator
from typing import Any


def number(value: float) -> str:
    """Three significant digits, and whole numbers in full."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def verdict_text(verdict: dict[str, Any]) -> str:
    """Such as `met: >= 2x graphile (2.31x)`."""
    text = f"{verdict['status']}: {verdict['target']}"
    if verdict["measured"] is None:
        return text
    measured, against = number(verdict["measured"]), verdict["against"]
    if against:
        measured += "x" if against in text else f"x {against}"
    return f"{text} ({measured})"


def lines(result: dict[str, Any]) -> Iterator[str]:
    """One scenario's table: medians, and the lowest and highest run."""
    for figure in result["figures"]:
        yield f"  {figure['title']} ({figure['unit']})"
        for row in figure["rows"]:
            spread = f"{number(row['low'])} to {number(row['high'])}" if row["values"][1:] else ""
            items = f"{row['items']:,} items" if row["items"] else ""
            ahead = "ahead of aioqueue" if row["label"] in figure["ahead_of_us"] else ""
            cells = f"{row['label']:<16}{number(row['median']):>10}{spread:>22}{items:>18}"
            yield f"    {cells}  {ahead}".rstrip()
        yield from (f"    {verdict_text(verdict)}" for verdict in figure["verdicts"])
    if result["error"]:
        yield f"  failed: {result['error']}"
    yield f"  took {result['seconds']:.0f} s"
