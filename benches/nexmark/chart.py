#!/usr/bin/env python3
"""Reads the table that compare.py prints, and writes its two ratios as an SVG chart."""

from __future__ import annotations

import math
import sys

from compare import COLUMNS

SERIES = [
    ("x flink", "Flink on the same files", "#1f5fa8"),
    ("x replay", "Flink from memory", "#e08a1e"),
]
LEFT, TOP, ROW, DOUBLING = 80, 64, 20, 90


def read_ratios() -> dict[str, list[float]]:
    ratios = {}
    for name, *cells in (line.split() for line in sys.stdin if line.strip()):
        row = dict(zip(COLUMNS, cells))
        try:
            ratios[name] = [float(row[column]) for column, _, _ in SERIES]
        except (KeyError, ValueError):  # the heading, or a query that Flink does not run
            continue
    return ratios


def main() -> int:
    ratios = read_ratios()
    if not ratios:
        sys.exit("chart.py: the input has no line with both ratios")
    powers = [math.log2(ratio) for pair in ratios.values() for ratio in pair]
    ticks = range(min(0, math.floor(min(powers))), math.ceil(max(powers)) + 1)
    width, bottom = LEFT + DOUBLING * max(len(ticks) - 1, 5) + 30, TOP + ROW * len(ratios)

    def place(power: float) -> str:
        return f"{LEFT + DOUBLING * (power - ticks[0]):.0f}"

    print(f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 30}"')
    print(' font-family="sans-serif" font-size="13">')
    print('<rect width="100%" height="100%" fill="white"/>')
    print(f'<text x="{LEFT}" y="20" font-weight="bold">How many times as fast as</text>')
    for number, (_, label, colour) in enumerate(SERIES):
        print(f'<text x="{LEFT + 200 * number}" y="42" fill="{colour}">&#9679; {label}</text>')
    for tick in ticks:
        x = place(tick)
        print(f'<path d="M{x} {TOP - 10}V{bottom}" stroke="{"#ddd" if tick else "#555"}"/>')
        print(f'<text x="{x}" y="{bottom + 18}" text-anchor="middle">{2**tick:g}&#215;</text>')
    for number, (name, pair) in enumerate(ratios.items()):
        y, ends = TOP + ROW * number, [place(math.log2(ratio)) for ratio in pair]
        print(f'<text x="{LEFT - 12}" y="{y + 4}" text-anchor="end">{name}</text>')
        print(f'<path d="M{ends[0]} {y}H{ends[1]}" stroke="#bbb"/>')
        for x, (_, _, colour) in zip(ends, SERIES):
            print(f'<circle cx="{x}" cy="{y}" r="5" fill="{colour}"/>')
    print("</svg>")
    return 0


if __name__ == "__main__":
    sys.exit(main())
