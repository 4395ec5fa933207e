#!/usr/bin/env python3
"""Records sqllogictest files on Apache Flink and checks them on plimsoll. See ../README.md."""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

FLINK_VERSION = "2.3.0"
FLINK_HOME = Path.home() / ".cache" / "plimsoll" / f"flink-{FLINK_VERSION}"
CSV_FIELD = re.compile(r'(?:"((?:[^"]|"")*)"|([^,\n"]*))(,|\r?\n|\Z)')

Change = list[str | None]  # the row kind, then each value as text
Reply = dict[str, Any]  # the JSON that Flink answers with


class Failure(Exception):
    """A statement failed, or a result differs from the recorded one."""


@dataclass
class Record:
    line: int
    preamble: list[str]  # comments and `skipif` lines
    header: list[str]  # such as ["query", "TI", "rowsort", "updating"]; empty for a bare comment
    sql: str
    expected: list[str]

    @property
    def must_fail(self) -> bool:
        return self.header[1:2] == ["error"]

    def __str__(self) -> str:
        lines = list(self.preamble)
        if self.header:
            lines += [" ".join(self.header), self.sql]
            if self.header[0] == "query" and not self.must_fail:
                lines += ["----", *self.expected]
        return "\n".join(lines)


def parse(path: Path) -> list[Record]:
    records = []
    text = path.read_text()
    for block in re.finditer(r"(?:^.*\S.*(?:\n|\Z))+", text, re.MULTILINE):
        lines = block.group().rstrip("\n").split("\n")
        preamble = []
        while lines and lines[0].startswith(("#", "skipif ")):
            preamble.append(lines.pop(0))
        cut = lines.index("----") if "----" in lines else len(lines)
        line = text.count("\n", 0, block.start()) + len(preamble) + 1
        header = lines[0].split() if lines else []
        records.append(Record(line, preamble, header, "\n".join(lines[1:cut]), lines[cut + 1 :]))
    return records


def squeeze(text: str) -> str:
    return " ".join(text.split())


def result_lines(changes: list[Change], header: list[str]) -> list[str]:
    """The changelog itself under the label `changelog`, else the table that it adds up to."""
    if "insert-only" in header and any(change[0] != "+I" for change in changes):
        raise Failure("an insert-only result holds an update or a delete")
    rows = [["NULL" if v is None else squeeze(v) or "(empty)" for v in c] for c in changes]
    table: Counter[tuple[str, ...]] = Counter()
    for kind, *row in rows:
        table[tuple(row)] += 1 if kind in ("+I", "+U") else -1
        if table[tuple(row)] < 0:
            raise Failure(f"{kind} retracts a row that the table does not hold: {row}")
    if "changelog" in header:
        return ["\t".join(row) for row in rows]
    if "nosort" in header:
        return ["\t".join(row[1:]) for row in rows]
    return ["\t".join(row) for row in sorted(table.elements())]


class Flink:
    """One JVM that runs statement after statement."""

    def __init__(self) -> None:
        lib = FLINK_HOME / "pyflink" / "lib"
        if not lib.is_dir():
            pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target"]
            package = f"apache-flink-libraries=={FLINK_VERSION}"
            subprocess.run([*pip, str(FLINK_HOME), package], check=True)
        opens = [f"--add-opens=java.base/java.{p}=ALL-UNNAMED" for p in ("util", "lang", "time")]
        tuning = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xms2g", "-Xmx2g", "-Xlog:disable"]
        tuning += ["-XX:ReservedCodeCacheSize=512m", "-XX:MetaspaceSize=512m"]
        locale = ["-Duser.timezone=UTC", "-Dfile.encoding=UTF-8"]
        runner = str(Path(__file__).with_name("FlinkRunner.java"))
        self.jvm = subprocess.Popen(
            ["java", *opens, *tuning, *locale, "-cp", f"{lib}/*", runner],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            encoding="utf-8",
        )
        self.folder = Path.cwd()

    def ask(self, request: dict[str, str]) -> Reply:
        assert self.jvm.stdin and self.jvm.stdout
        print(json.dumps(request), file=self.jvm.stdin, flush=True)
        reply: Reply = json.loads(self.jvm.stdout.readline())
        if "error" in reply:
            raise Failure(squeeze(reply["error"])[:400])
        return reply

    def restart(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.ask({})

    def run(self, kind: str, sql: str) -> Reply:
        sql = re.sub(r"('path'\s*=\s*')(?!/|file:)", lambda m: f"{m[1]}{self.folder}/", sql)
        return self.ask({kind: sql})


def record_query(record: Record, reply: Reply) -> None:
    numeric = {"I": ("TINYINT", "SMALLINT", "INT", "BIGINT"), "R": ("DECIMAL", "FLOAT", "DOUBLE")}
    roots = [re.split(r"[ (<]", t)[0] for t in reply["types"]]
    letters = "".join(next((k for k, v in numeric.items() if r in v), "T") for r in roots)
    if "changelog" in record.header:
        mode = ["nosort", "changelog"]
    elif reply["insert_only"]:
        mode = ["nosort" if "nosort" in record.header else "rowsort", "insert-only"]
    else:
        mode = ["rowsort", "updating"]
    record.header = ["query", letters, *mode]
    record.expected = result_lines(reply["changes"], record.header)


def record_file(flink: Flink, path: Path) -> Iterator[tuple[Record, Failure | None]]:
    """Rewrites each result in `path` with Flink's."""
    flink.restart(path.parent)
    records = parse(path)
    for record in records:
        if not record.header or "skipif flink" in record.preamble:
            continue
        try:
            reply = flink.run(record.header[0], record.sql)
            if record.header[0] == "query" and not record.must_fail:
                record_query(record, reply)
        except Failure as failure:
            yield record, None if record.must_fail else failure
        else:
            yield record, Failure("Flink accepts it") if record.must_fail else None
    path.write_text("\n\n".join(map(str, records)) + "\n")


def parse_csv(text: str) -> list[Change]:
    """An unquoted empty field is NULL; a quoted one is the empty string."""
    rows: list[Change] = []
    row: Change = []
    at = 0
    while at < len(text) or row:
        field = CSV_FIELD.match(text, at)
        if not field:
            raise Failure(f"malformed CSV output near {text[at : at + 40]!r}")
        row.append(field[2] or None if field[1] is None else field[1].replace('""', '"'))
        at = field.end()
        if field[3] != ",":
            rows.append(row)
            row = []
    return rows


def check_record(command: list[str], folder: Path, setup: list[str], record: Record) -> None:
    has_flags, any_order = len(command) > 2, False
    if "changelog" in record.header:
        command = [*command[:2], "--workers", "1", "--batch-size", "1"]
    elif "nosort" in record.header and has_flags:
        any_order = not re.search(r"(?i)ORDER\s+BY[^()]*$", record.sql)
    elif "nosort" in record.header:
        command = [*command, "--workers", "1"]
    with tempfile.NamedTemporaryFile("w", suffix=".sql") as script:
        script.write("".join(f"{sql}\n;\n" for sql in [*setup, record.sql]))
        script.flush()
        try:
            done = subprocess.run(
                [*command, "--format", "csv", script.name],
                cwd=folder,
                env=os.environ | {"TZ": "UTC"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=20,
            )
        except subprocess.TimeoutExpired:
            raise Failure("no answer in 20 s") from None
    message = done.stderr.decode(errors="replace")
    if record.must_fail:
        cause = " ".join(record.header[2:])
        # A diagnostic quotes the SQL behind a gutter; the cause must be named outside that quote.
        said = "\n".join(s for s in message.splitlines() if not re.match(r"\s*\d+\s*[|│]", s))
        if done.returncode != 1 or not re.search(cause, said):
            raise Failure(f"wanted exit 1 naming /{cause}/, got {done.returncode}: {message[:300]}")
        return
    if done.returncode != 0:
        raise Failure(f"exit {done.returncode}: {squeeze(message)[:300]}")
    changes = parse_csv(done.stdout.decode(errors="replace"))[1:]
    got = [squeeze(line) for line in result_lines(changes, record.header)]
    wanted = [squeeze(line) for line in record.expected]
    if any_order:
        got, wanted = sorted(got), sorted(wanted)
    if got != wanted:
        missing, extra = Counter(wanted) - Counter(got), Counter(got) - Counter(wanted)
        detail = f"missing {list(missing)[:3]}, extra {list(extra)[:3]}"
        raise Failure(detail if missing or extra else "right rows, wrong order")


def check_file(command: list[str], path: Path) -> Iterator[tuple[Record, Failure | None]]:
    """Runs each query as a script of its own, after the statements that stand before it."""
    setup: list[str] = []
    for record in parse(path):
        if record.header == ["statement", "ok"]:
            setup.append(record.sql)
        elif record.header:
            try:
                check_record(command, path.parent, setup, record)
            except Failure as failure:
                yield record, failure
            else:
                yield record, None


def show_script(flink: Flink, path: Path) -> None:
    """Prints Flink's result types and changelog for each query of a plain SQL script."""
    flink.restart(Path.cwd())
    for sql in re.split(r";\s*$", re.sub(r"(?m)^\s*--.*$", "", path.read_text()), flags=re.M):
        if not sql.strip():
            continue
        is_query = re.match(r"\s*(SELECT|WITH|VALUES|\()", sql, re.IGNORECASE)
        try:
            reply = flink.run("query" if is_query else "statement", sql)
        except Failure as failure:
            print(f"error in `{squeeze(sql)[:60]}`: {failure}")
            continue
        if is_query:
            print(f"-- {', '.join(reply['types'])}")
            for kind, *row in reply["changes"]:
                print(f"{kind}[{', '.join('NULL' if v is None else v for v in row)}]")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["check", "record", "flink"])
    parser.add_argument("paths", nargs="+", type=Path, help=".slt files or folders; flink: .sql")
    parser.add_argument("--bin", type=Path, default=Path("target/release/plimsoll"))
    parser.add_argument("--flags", default="", help="as in --flags='--workers 3 --batch-size 2'")
    args = parser.parse_args()

    if args.action == "flink":
        flink = Flink()
        for path in args.paths:
            show_script(flink, path)
        return 0

    files = [f for p in args.paths for f in (sorted(p.rglob("*.slt")) if p.is_dir() else [p])]
    if args.action == "record":
        flink = Flink()
        runs = [(f, record_file(flink, f)) for f in files]
    else:
        command = [str(args.bin.resolve()), "run", *args.flags.split()]
        runs = [(f, check_file(command, f)) for f in files]
    passed = failed = 0
    for path, outcomes in runs:
        for record, failure in outcomes:
            if failure:
                print(f"{path}:{record.line}: {failure}", flush=True)
            failed += bool(failure)
            passed += not failure
    print(f"{passed} passed, {failed} failed")
    return 0 if passed and not failed else 1


if __name__ == "__main__":
    sys.exit(main())
