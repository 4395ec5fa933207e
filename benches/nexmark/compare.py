#!/usr/bin/env python3
"""Times Nexmark on Apache Flink and plimsoll, or compares their results. See README.md."""

from __future__ import annotations

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from statistics import geometric_mean
from typing import Any

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
SQL = ROOT / "queries" / "nexmark"
sys.path.insert(0, str(ROOT / "tests" / "conformance" / "tools"))
import slt  # noqa: E402

WORKERS = 2
STANDARD = [f"q{n}" for n in range(24)]
CHANGES = ["c-join", "c-left", "c-max", "c-top"]
QUERIES = STANDARD + [f"cep{n}" for n in range(4)] + CHANGES
NOT_ON_FLINK = {"q6", "q13"}
NO_REFERENCE = {"q6", "q12"}
# A run this long has warmed the JVM up by itself, so its time counts as it is.
WARM_SECONDS = 60
# Under 1000 events a second, no two share a millisecond, so every result has one right answer.
VERIFY_INPUT = ["30000", "--rate", "500"]

SETTINGS = {
    "state.backend.type": "hashmap",
    "pipeline.object-reuse": "true",
    "restart-strategy.type": "none",
    "table.local-time-zone": "UTC",
    "parallelism.default": str(WORKERS),
}
MINI_BATCH = {  # also turns on two-phase aggregation
    "table.exec.mini-batch.enabled": "true",
    "table.exec.mini-batch.allow-latency": "2 s",
    "table.exec.mini-batch.size": "50000",
}
TUNINGS = {
    "plain": {},
    "mini-batch": MINI_BATCH,
    "split-distinct": MINI_BATCH | {"table.optimizer.distinct-agg.split.enabled": "true"},
    "multi-join": {"table.optimizer.multi-join.enabled": "true"},
}
# The tunings, besides "plain", that change a query's plan. Each is tried and the fastest counts.
CANDIDATES = {
    **{q: ["mini-batch"] for q in ("q3", "q4", "q5", "q7", "q9", "q17", "q18", "q19", "q20")},
    **{q: ["mini-batch", "split-distinct"] for q in ("q15", "q16")},
    **{q: ["mini-batch"] for q in CHANGES},
    "q23": ["mini-batch", "multi-join"],
}


@dataclass(order=True)
class Run:
    seconds: float
    cpu: float
    megabytes: float | None = None


def statements(path: Path) -> list[str]:
    text = re.sub(r"(?m)^--.*$", "", path.read_text())
    return [sql.strip() for sql in text.split(";") if sql.strip()]


def sql_folder(name: str) -> Path:
    return HERE / "changes" if name in CHANGES else SQL


def tables(name: str) -> list[str]:
    return statements(sql_folder(name) / "tables.sql")


def select(name: str) -> str:
    return statements(sql_folder(name) / f"{name}.sql")[0]


def write_changes(data: Path, folder: Path) -> None:
    """Turns auctions and bids into Debezium's messages, with one update or delete for two inserts.

    All the changes of a row are in one of the files, which keeps them in order for Flink's tasks.
    """
    rng = random.Random(1)
    for table, columns in [
        ("auction", {"seller": 7, "category": 8}),
        ("bid", {"auction": 0, "bidder": 1, "price": 2}),
    ]:
        (folder / f"{table}_changes").mkdir(parents=True)
        paths = [folder / f"{table}_changes" / f"{n}.json" for n in range(WORKERS)]
        live: list[dict[str, int]] = []
        with ExitStack() as stack:
            files = [stack.enter_context(path.open("w")) for path in paths]
            for number, line in enumerate(stack.enter_context((data / f"{table}.csv").open())):
                fields = line.split(",")
                row = {"id": number if table == "bid" else int(fields[0])}
                live.append(row | {name: int(fields[at]) for name, at in columns.items()})
                changes: list[Any] = [("c", None, live[-1])]
                if number % 2:
                    at = rng.randrange(len(live))
                    live[at], live[-1] = live[-1], live[at]
                    old, changed = live.pop(), list(columns)[-1]
                    if rng.random() < 0.5:
                        changes.append(("d", old, None))
                    else:
                        live.append(old | {changed: old[changed] + 1 + old[changed] // 10})
                        changes.append(("u", old, live[-1]))
                for op, before, after in changes:
                    message = json.dumps({"before": before, "after": after, "op": op})
                    print(message, file=files[(before or after)["id"] % WORKERS])


def deal(data: Path, folder: Path) -> None:
    """Turns each file into a folder of one file per task, dealing out its lines in turn.

    Flink reads a CSV file with a single task. Dealt this way, each file spans the whole event
    time with no added disorder, and no task needs to read a second file, whose rows would be late.
    """
    for name in ("person.csv", "auction.csv", "bid.csv"):
        (folder / name).mkdir(parents=True)
        with ExitStack() as files:
            lines = files.enter_context((data / name).open("rb"))
            paths = [folder / name / f"{n}.csv" for n in range(WORKERS)]
            for line, file in zip(lines, cycle([files.enter_context(p.open("wb")) for p in paths])):
                file.write(line)


def fill_page_cache(folder: Path) -> None:
    for path in filter(Path.is_file, [*folder.rglob("*.csv"), *folder.rglob("*.json")]):
        with path.open("rb") as file:
            while file.read(1 << 20):
                pass


class FlinkTimer(slt.Flink):
    """One JVM, with one cluster, that runs job after job."""

    def __init__(self, scratch: Path, heap: str) -> None:
        lib = slt.FLINK_HOME / "pyflink" / "lib"
        if not lib.is_dir():
            slt.Flink().jvm.communicate()  # installs it
        classes, self.folder = scratch / "classes", scratch / "data"
        services = classes / "META-INF" / "services"
        services.mkdir(parents=True)
        (services / "org.apache.flink.table.factories.Factory").write_text("Replay")
        reporters = services / "org.apache.flink.metrics.reporter.MetricReporterFactory"
        reporters.write_text("FlinkTimer$LateRows")
        path = ["-cp", f"{lib}/*:{classes}"]
        sources = [HERE / "FlinkTimer.java", HERE / "Replay.java"]
        subprocess.run(["javac", "-proc:none", *path, "-d", classes, *sources], check=True)
        opens = [f"--add-opens=java.base/java.{p}=ALL-UNNAMED" for p in ("util", "lang", "time")]
        tuning = ["-XX:+UseParallelGC", "-XX:+AlwaysPreTouch", "-XX:+UseTransparentHugePages"]
        java = ["java", *opens, *tuning, f"-Xms{heap}", f"-Xmx{heap}", "-Duser.timezone=UTC", *path]
        self.jvm = subprocess.Popen(
            [*java, "FlinkTimer", str(WORKERS)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            encoding="utf-8",
        )

    def request(self, **fields: Any) -> dict[str, Any]:
        return self.ask(fields)

    def script(self, name: str) -> list[str]:
        return self.into_blackhole(tables(name), select(name))

    def into_blackhole(self, setup: list[str], query: str) -> list[str]:
        """The tables, a blackhole table with the query's column types, and the INSERT."""
        types = self.request(setup=setup, describe=query)["types"]
        columns = ", ".join(f"c{i} {t}" for i, t in enumerate(types))
        columns = columns.replace("VARCHAR(2147483647)", "STRING")
        sink = f"CREATE TABLE blackhole ({columns}) WITH ('connector' = 'blackhole')"
        return [*setup, sink, f"INSERT INTO blackhole\n{query}"]

    def time(self, script: list[str], connector: str, tuning: str) -> Run:
        source = f"'{connector}', 'path' = '{self.folder}/"
        *setup, insert = (sql.replace("'filesystem', 'path' = '", source) for sql in script)
        reply = self.request(settings=SETTINGS | TUNINGS[tuning], setup=setup, insert=insert)
        if reply["late"]:
            raise slt.Failure(f"Flink dropped {reply['late']} late rows; is the input tiny?")
        return Run(reply["seconds"], reply["cpu"])


def time_plimsoll(binary: Path, script: list[str], data: Path, workers: int = WORKERS) -> Run:
    with tempfile.NamedTemporaryFile("w", suffix=".sql") as file:
        file.write("".join(f"{sql};\n" for sql in script))
        file.flush()
        command = [str(binary), "run", "--workers", str(workers), file.name]
        start = time.perf_counter()
        child = subprocess.Popen(command, cwd=data, stdin=subprocess.DEVNULL, stdout=sys.stderr)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise slt.Failure(f"plimsoll exited with {child.returncode}")
    return Run(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


COLUMNS = "flink s,cpu s,replay s,cpu s,ours s,cpu s,RSS MB,stock s,x flink,x replay".split(",")
Row = list[float | None]


def measure(flink: FlinkTimer, name: str, args: argparse.Namespace) -> tuple[Row, str]:
    """One figure for each of COLUMNS, and the tuning that Flink ran with."""

    def best(run: Callable[[], Run]) -> Run:
        return min(run() for _ in range(args.runs))

    def trial(tuning: str) -> Run:
        return flink.time(script, "filesystem" if no_replay else "replay", tuning)

    no_replay = args.no_replay or name in CHANGES
    data = flink.folder if name in CHANGES else args.data
    script = flink.script(name)
    csv = replay = ours = stock = None
    tuning = ""
    if name not in NOT_ON_FLINK and not args.no_flink:
        # These trials are also the warm-up.
        tunings = ["plain", *CANDIDATES.get(name, [])]
        csv, tuning = min((trial(t), t) for t in tunings)
        if not no_replay:
            replay, csv = min(csv, best(lambda: trial(tuning))), None
        fill_page_cache(flink.folder)
        if csv is None or csv.seconds < WARM_SECONDS:
            csv = best(lambda: flink.time(script, "filesystem", tuning))
    if args.bin:
        fill_page_cache(data)
        ours = best(lambda: time_plimsoll(args.bin, script, data))
    if args.bin and args.stock:
        forced = ["SET 'plimsoll.operators' = 'differential'", *script]
        stock = time_plimsoll(args.bin, forced, data)
    row: Row = []
    for run in (csv, replay, ours):
        row += [run.seconds, run.cpu] if run else [None, None]
    row += [ours.megabytes if ours else None, stock.seconds if stock else None]
    row += [run.seconds / ours.seconds if run and ours else None for run in (csv, replay)]
    return row, tuning


def show(label: str, cells: Iterable[float | str | None], note: str = "") -> None:
    texts = (f"{c:.2f}" if isinstance(c, float) else c or "-" for c in cells)
    print(f"{label:<8}{''.join(f'{t:>10}' for t in texts)}  {note}".rstrip(), flush=True)


def compare_times(args: argparse.Namespace, scratch: Path) -> bool:
    flink = FlinkTimer(scratch, "512m" if args.no_flink else args.heap)
    rows: dict[str, Row] = {}
    try:
        if set(args.queries) & set(CHANGES):
            # Apart, since Linux counts the peak memory of this process as that of each child.
            with ProcessPoolExecutor(1) as apart:
                apart.submit(write_changes, args.data, flink.folder).result()
        if not args.no_flink:
            deal(args.data, flink.folder)
            for name in ("q0", "q3"):  # warms up the CSV reader on all three tables
                flink.time(flink.script(name), "filesystem", "plain")
        show("query", COLUMNS, "Flink's tuning")
        for name in args.queries:
            try:
                rows[name], tuning = measure(flink, name, args)
                show(name, rows[name], tuning)
            except slt.Failure as failure:
                print(f"{name:<8}FAILED: {failure}", flush=True)
    finally:
        flink.jvm.terminate()
        flink.jvm.wait()
    shared = [row for name, row in rows.items() if args.no_flink or name not in NOT_ON_FLINK]
    means = [geometric_mean(column) if all(column) else None for column in zip(*shared)]
    show("geomean", means, f"of {len(shared)} queries")
    return len(rows) == len(args.queries)


def compare_results(args: argparse.Namespace, scratch: Path) -> bool:
    subprocess.run([sys.executable, HERE / "generate.py", *VERIFY_INPUT, scratch], check=True)
    write_changes(scratch, scratch)
    flink = slt.Flink()
    command = [str(args.bin), "run", "--workers", str(WORKERS)]
    passed = failed = 0
    for name in args.queries:
        if name in NO_REFERENCE:
            print(f"{name:<8}skipped: Flink gives no result to compare with")
            continue
        # Without mini-batch, Flink 2.3.0 calls q9 insert-only and sends +U with no -U before it.
        settings = MINI_BATCH if name == "q9" else {}
        flink.restart(scratch)
        setup = tables(name)
        for sql in [*setup, *(f"SET '{key}' = '{value}'" for key, value in settings.items())]:
            flink.run("statement", sql)
        record = slt.Record(0, [], ["query"], select(name), [])
        # Flink answers the lookup in q13 as a regular join, which gives the same rows.
        for_flink = re.sub(r"FOR SYSTEM_TIME AS OF \S+", "", record.sql)
        try:
            slt.record_query(record, flink.run("query", for_flink))
            slt.check_record(command, scratch, setup, record)
        except slt.Failure as failure:
            failed += 1
            print(f"{name:<8}FAILED: {failure}", flush=True)
        else:
            passed += 1
            print(f"{name:<8}same {len(record.expected)} rows", flush=True)
    flink.jvm.communicate()
    print(f"{passed} passed, {failed} failed")
    return not failed


def main() -> int:
    def path(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("queries", nargs="*", help="default: time q0 to q23, or verify all")
    parser.add_argument("--data", type=path, help="a folder that generate.py wrote")
    parser.add_argument("--bin", type=path, help="the plimsoll binary")
    parser.add_argument("--verify", action="store_true", help="compare results on a small input")
    parser.add_argument("--runs", type=int, default=1, help="report the fastest of this many")
    parser.add_argument("--heap", default="12g", help="Flink's heap; enough for 5M events")
    parser.add_argument("--no-flink", action="store_true", help="time plimsoll alone")
    parser.add_argument("--no-replay", action="store_true", help="time Flink on CSV alone")
    parser.add_argument("--stock", action="store_true", help="also time differential's operators")
    args = parser.parse_args()
    args.queries = args.queries or (QUERIES if args.verify else STANDARD)
    if unknown := set(args.queries) - set(QUERIES):
        parser.error(f"no such query: {', '.join(sorted(unknown))}")
    if (args.verify or args.no_flink) and not args.bin:
        parser.error("--verify and --no-flink need --bin")
    if not args.verify and not args.data:
        parser.error("timing needs --data")
    with tempfile.TemporaryDirectory() as scratch:
        compare = compare_results if args.verify else compare_times
        return 0 if compare(args, Path(scratch)) else 1


if __name__ == "__main__":
    sys.exit(main())
