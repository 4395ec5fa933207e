#!/usr/bin/env python3
"""Times the lookups and the freshness of `plimsoll serve` under load, and what idle tables cost.

It needs Linux, the Python package psycopg, and pgbench, which `tests/databases/server.sh` fetches.
"""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median, quantiles
from typing import Any

import psycopg

ROOT = Path(__file__).resolve().parent.parent
PGBENCH = "/tmp/plimsoll-postgres-programs/bin/pgbench"
EVENTS_PER_SECOND = 100_000
LOOKUPS_PER_SECOND = 10_000
CLIENTS = 4
IDLE_TABLES = 100
BIDS = f"""
    CREATE TABLE events (event_type INT, `bid.auction` BIGINT, `bid.price` BIGINT,
      `bid.dateTime` TIMESTAMP(3)) WITH ('connector' = 'nexmark', 'rate.limited' = 'true',
      'first-event.rate' = '{EVENTS_PER_SECOND}', 'next-event.rate' = '{EVENTS_PER_SECOND}');
    CREATE VIEW bid AS SELECT `bid.auction` AS auction, `bid.price` AS price,
      `bid.dateTime` AS `dateTime` FROM events WHERE event_type = 2;
"""
BID_SHARE = 46 / 50
SALES = """
    CREATE TABLE sales (item INT, amount INT);
    CREATE MATERIALIZED TABLE totals AS SELECT item, SUM(amount) AS total FROM sales GROUP BY item;
"""


class Server:
    def __init__(self, process: subprocess.Popen[bytes], folder: Path) -> None:
        self.pid, self.folder, log = process.pid, folder, folder / "log"
        while not (found := re.search(r"Postgres clients at \S+:(\d+)", log.read_text())):
            assert process.poll() is None, log.read_text()
            time.sleep(0.05)
        password = (folder / "state" / "password").read_text().strip()
        os.environ.update(PGHOST="127.0.0.1", PGPORT=found[1], PGUSER="bench", PGPASSWORD=password)
        self.connection = psycopg.connect(autocommit=True)

    def row(self, query: str) -> Any:
        return self.connection.execute(query).fetchone()

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rsplit(")", 1)[1].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def resident_megabytes(self) -> float:
        pages = int(Path(f"/proc/{self.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


@contextmanager
def serving(args: argparse.Namespace, init: str) -> Iterator[Server]:
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name, open(f"{name}/log", "w") as log:
        Path(name, "init.sql").write_text(init)
        command = [os.path.abspath(args.bin), "serve", "--state", "state", "-i", "init.sql"]
        command += ["--listen", "127.0.0.1:0", "--postgres", "127.0.0.1:0"]
        command += ["--workers", str(args.workers)] if args.workers else []
        process = subprocess.Popen(command, cwd=name, stdout=log, stderr=log)
        try:
            yield Server(process, Path(name))
        finally:
            process.terminate()
            process.wait()


def bids_so_far(server: Server) -> tuple[int, float]:
    """With the time at which the query began, which is when it takes its snapshot."""
    began = time.monotonic()
    return server.row("SELECT SUM(bids) FROM q17")[0], began


def look_up(server: Server, seconds: int, mode: str, rate: int | None) -> None:
    """With a rate, pgbench counts a lookup's time from when it was due."""
    first, last, day = server.row("SELECT MIN(auction), MAX(auction), MIN(bid_day) FROM q17")
    (server.folder / "lookup.sql").write_text(
        f"\\set auction random({first}, {last})\n"
        f"SELECT * FROM q17 WHERE auction = :auction AND bid_day = '{day}';\n"
    )
    command = [PGBENCH, "-n", "-f", "lookup.sql", "-M", mode, "-c", str(CLIENTS), "-T", str(seconds)]
    command += ["--log", *(["--rate", str(rate)] if rate else [])]
    (bids, began), cpu = bids_so_far(server), server.cpu_seconds()
    subprocess.run(command, cwd=server.folder, check=True, capture_output=True)
    cores = (server.cpu_seconds() - cpu) / seconds
    later_bids, ended = bids_so_far(server)
    millis = []
    for log in server.folder.glob("pgbench_log.*"):
        millis += [int(line.split()[2]) / 1000 for line in log.read_text().splitlines()]
        log.unlink()
    events = (later_bids - bids) / BID_SHARE / (ended - began)
    print(
        f"{mode}, {'paced' if rate else 'at full speed'}: {len(millis) / seconds:,.0f} lookups/s, "
        f"median {median(millis):.2f} ms, 99% {quantiles(millis, n=100)[98]:.2f} ms; "
        f"{events:,.0f} events/s, {cores:.2f} cores"
    )


def time_inserts(server: Server) -> None:
    """From sending an INSERT until another connection has its effect from a SUBSCRIBE."""
    millis = []
    with psycopg.connect() as reader:
        reader.execute("DECLARE changes CURSOR FOR SUBSCRIBE TABLE totals")
        for item in range(1000):
            began = time.monotonic()
            server.connection.execute(f"INSERT INTO sales VALUES ({item}, 1)")
            assert reader.execute("FETCH ALL changes").fetchall() == [("+I", item, 1)]
            millis.append((time.monotonic() - began) * 1000)
            time.sleep(0.01)
    print(
        f"an insert shows after {median(millis):.2f} ms by the median, "
        f"99% after {quantiles(millis, n=100)[98]:.2f} ms"
    )


def measure_idle(args: argparse.Namespace) -> None:
    rows = ", ".join(f"({item % 100}, {item})" for item in range(1000))
    init = f"CREATE TABLE sales (item INT, amount INT); INSERT INTO sales VALUES {rows};"
    for number in range(IDLE_TABLES):
        query = f"SELECT item, SUM(amount) + {number} AS total FROM sales GROUP BY item"
        init += f"CREATE MATERIALIZED TABLE m{number} AS {query};"
    with serving(args, init) as server:
        for number in range(IDLE_TABLES):
            assert server.row(f"SELECT COUNT(*) FROM m{number}") == (100,)
        # Each job takes one more checkpoint.
        time.sleep(12)
        cpu = server.cpu_seconds()
        time.sleep(args.seconds)
        share = (server.cpu_seconds() - cpu) / args.seconds
        megabytes = server.resident_megabytes()
        print(f"{IDLE_TABLES} idle tables: {share:.2%} of a core, {megabytes:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", required=True)
    parser.add_argument("--seconds", type=int, default=30, help="the length of each measurement")
    parser.add_argument("--workers", type=int, help="by default, the server's own")
    args = parser.parse_args()
    q17 = (ROOT / "queries" / "nexmark" / "q17.sql").read_text()
    with serving(args, f"{BIDS} CREATE MATERIALIZED TABLE q17 AS {q17} {SALES}") as server:
        time.sleep(12)
        for mode in ["prepared", "simple"]:
            look_up(server, args.seconds, mode, None)
            look_up(server, args.seconds, mode, LOOKUPS_PER_SECOND)
        time_inserts(server)
    measure_idle(args)


if __name__ == "__main__":
    main()
