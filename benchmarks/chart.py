"""Saved results as one SVG: a panel of bars for each figure that has a target."""

from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from benchmarks.systems import OURS, PEERS
from benchmarks.table import number, verdict_text

COLUMNS, PANEL, MARGIN, LINE, LABELS, BAR = 2, 440, 20, 18, 104, 230
INK, FAINT, BLUE, GREY, ORANGE, RED = (
    "#1f2328",
    "#59636e",
    "#0969da",
    "#afb8c1",
    "#e8890c",
    "#cf222e",
)


def draw(reports: list[dict[str, Any]]) -> str:
    """The chart of `reports`. Of a scenario that several have, the last is drawn."""
    results = {each["name"]: each for report in reports for each in report["scenarios"]}.values()
    figures = [figure for each in results for figure in each["figures"] if figure["verdicts"]]
    figures.sort(key=lambda figure: -sum(row["label"] in PEERS for row in figure["rows"]))

    svg = Element("svg", {"xmlns": "http://www.w3.org/2000/svg", "font-family": "sans-serif"})
    _add(svg, "title", "aioqueue's benchmarks")
    _add(svg, "rect", width="100%", height="100%", fill="white")
    notes = [
        *dict.fromkeys(map(_setting, reports)),
        "Bars are medians; lines span the runs. Orange: a peer ahead of aioqueue. Red: a miss.",
    ]
    failures = [f"{each['name']} failed: {each['error']}" for each in results if each["error"]]
    y = MARGIN
    for note in notes + failures:
        _text(svg, MARGIN, y := y + LINE, note, RED if note in failures else FAINT)
    for start in range(0, len(figures), COLUMNS):
        row = enumerate(figures[start : start + COLUMNS])
        y = max(_panel(svg, MARGIN + column * PANEL, y + 2 * LINE, each) for column, each in row)
    width, height = 2 * MARGIN + COLUMNS * PANEL, y + MARGIN
    svg.attrib |= {"viewBox": f"0 0 {width} {height}", "width": str(width), "height": str(height)}
    svg.set("font-size", "12")
    indent(svg)
    return tostring(svg, encoding="unicode") + "\n"


def _setting(report: dict[str, Any]) -> str:
    hardware, postgres = report["hardware"], report["postgres"]
    return (
        f"{hardware['cores']} cores of {hardware['cpu']}, {hardware['memory_gb']} GB;"
        f" Postgres {postgres['server_version'].split()[0]}, fsync {postgres['fsync']}"
        + ("; a smoke run, whose figures mean nothing" if report["quick"] else "")
    )


def _panel(svg: Element, x: int, y: int, figure: dict[str, Any]) -> int:
    """Draw one figure, and return where it ends."""
    lower = figure["lower_is_better"]
    _text(svg, x, y, figure["title"], INK, font_weight="bold", font_size=14)
    _text(
        svg, x, y := y + LINE, f"{figure['unit']}; {'less' if lower else 'more'} is better", FAINT
    )
    scale = BAR / (max((row["high"] for row in figure["rows"]), default=0) or 1)
    for row in sorted(figure["rows"], key=lambda row: row["median"], reverse=not lower):
        y, label = y + LINE, row["label"]
        colour = BLUE if label == OURS else ORANGE if label in figure["ahead_of_us"] else GREY
        low, high = (x + LABELS + row[end] * scale for end in ("low", "high"))
        width = max(1, row["median"] * scale)
        _text(svg, x, y, label, INK)
        _add(svg, "rect", x=x + LABELS, y=y - 11, width=width, height=13, fill=colour)
        _add(svg, "line", x1=low, x2=high, y1=y - 4.5, y2=y - 4.5, stroke=INK)
        _text(svg, high + 6, y, number(row["median"]), INK)
    for verdict in figure["verdicts"]:
        colour = RED if verdict["status"] == "missed" else FAINT
        _text(svg, x, y := y + LINE, verdict_text(verdict), colour)
    return y


def _text(svg: Element, x: float, y: float, text: str, fill: str, **more: object) -> None:
    _add(svg, "text", text, x=x, y=y, fill=fill, **more)


def _add(svg: Element, tag: str, text: str | None = None, /, **attributes: object) -> None:
    written = {
        name.replace("_", "-"): f"{value:.1f}" if isinstance(value, float) else str(value)
        for name, value in attributes.items()
    }
    SubElement(svg, tag, written).text = text
