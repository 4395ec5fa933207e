#!/usr/bin/env python3
"""Times plimsoll on one worker and on two, and on a small input and a large one. See README.md."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from statistics import geometric_mean

from compare import STANDARD, Run, fill_page_cache, select, show, tables, time_plimsoll


def kept_by_q20(data: Path) -> float:
    """The megabytes of all bids, and of the auctions that pass the filter. A number has 8 bytes."""
    total = 0
    for name, texts in (("bid", (3, 4, 6)), ("auction", (1, 2, 9))):
        with (data / f"{name}.csv").open("rb") as file:
            for fields in (line.rstrip().split(b",") for line in file):
                if name == "bid" or fields[8] == b"10":
                    total += 8 * (len(fields) - len(texts)) + sum(len(fields[at]) for at in texts)
    return total / 2**20


def main() -> int:
    def path(text: str) -> Path:
        return Path(text).resolve()

    def best(name: str, data: Path, workers: int) -> Run:
        sink = f"CREATE TABLE discarded WITH ('connector' = 'blackhole') AS\n{select(name)}"
        script = [*tables(name), sink]
        return min(time_plimsoll(args.bin, script, data, workers) for _ in range(args.runs))

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("queries", nargs="*", default=STANDARD, help="default: q0 to q23")
    parser.add_argument("--bin", type=path, required=True, help="the plimsoll binary")
    parser.add_argument("--data", type=path, required=True, help="for one worker against two")
    parser.add_argument("--small", type=path, required=True, help="for the growth, with --large")
    parser.add_argument("--large", type=path, required=True)
    parser.add_argument("--runs", type=int, default=1, help="report the fastest of this many")
    args = parser.parse_args()
    for data in (args.data, args.small, args.large):
        fill_page_cache(data)
    show("query", "one s,two s,speed-up,small s,large s,growth,small MB,large MB".split(","))
    gains = []
    for name in args.queries:
        one, two = (best(name, args.data, workers) for workers in (1, 2))
        small, large = (best(name, data, 2) for data in (args.small, args.large))
        gains.append(one.seconds / two.seconds)
        growth = [small.seconds, large.seconds, large.seconds / small.seconds]
        note = f"{two.megabytes:.0f} MB for {kept_by_q20(args.data):.0f}" if name == "q20" else ""
        peaks = [small.megabytes, large.megabytes]
        show(name, [one.seconds, two.seconds, gains[-1], *growth, *peaks], note)
    show("geomean", [None, None, geometric_mean(gains)])
    return 0


if __name__ == "__main__":
    sys.exit(main())
