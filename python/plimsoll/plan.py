"""The plan of a query: as text, as data, and in Jupyter as a drawing."""

import html
import json
import textwrap
from typing import Any

_WIDTH, _HEIGHT, _GAP = 250, 54, 24
_LETTERS = 38


class Plan:
    def __init__(self, text: str, as_json: str) -> None:
        self._text = text
        #: As `plimsoll explain --json` has them: each comes after its `inputs`.
        self.operators: list[dict[str, Any]] = json.loads(as_json)["operators"]

    def __repr__(self) -> str:
        return self._text

    def _repr_svg_(self) -> str:
        """The tables are at the top, and each operator is below its inputs."""
        depths: list[int] = []
        corners: list[tuple[int, int]] = []
        shapes = []
        for operator in self.operators:
            depth = max((depths[number] + 1 for number in operator["inputs"]), default=0)
            x, y = 1 + depths.count(depth) * (_WIDTH + _GAP), 1 + depth * (_HEIGHT + _GAP)
            depths.append(depth)
            corners.append((x, y))
            for number in operator["inputs"]:
                from_x, from_y = corners[number]
                dashes = ' stroke-dasharray="4"' if self.operators[number]["updating"] else ""
                ends = f"M{from_x + _WIDTH // 2} {from_y + _HEIGHT} L{x + _WIDTH // 2} {y}"
                shapes.append(f'<path d="{ends}" stroke="gray"{dashes}/>')
            shapes.append(_box(operator["title"], x, y))
        width = max(x for x, _ in corners) + _WIDTH + 1
        height = max(y for _, y in corners) + _HEIGHT + 1
        size = f'width="{width}" height="{height}" font-family="monospace" font-size="10"'
        return f'<svg xmlns="http://www.w3.org/2000/svg" {size}>{"".join(shapes)}</svg>'


def _box(title: str, x: int, y: int) -> str:
    lines = textwrap.wrap(title, _LETTERS, max_lines=3, placeholder=" ...")
    texts = "".join(
        f'<text x="{x + 8}" y="{y + 16 + 14 * number}">{html.escape(line)}</text>'
        for number, line in enumerate(lines)
    )
    frame = f'x="{x}" y="{y}" width="{_WIDTH}" height="{_HEIGHT}" rx="6"'
    tip = f"<title>{html.escape(title)}</title>"
    return f'<g>{tip}<rect {frame} fill="white" stroke="gray"/>{texts}</g>'
