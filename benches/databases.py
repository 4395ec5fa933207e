#!/usr/bin/env python3
"""Times change capture against pgbench and COPY, and the connector jdbc against Flink's.

It needs the Python package psycopg, Maven, and a server from `tests/databases/server.sh postgres
start PORT`, in which it makes the database `bench`.
"""

from __future__ import annotations

import argparse
import os
import random
import re
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from statistics import quantiles
from typing import Any

import psycopg

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / "benches" / "nexmark"), str(ROOT / "tests" / "conformance" / "tools")]
import slt  # noqa: E402
from compare import SETTINGS, WORKERS, FlinkTimer, show, time_plimsoll  # noqa: E402

PROGRAMS = Path("/tmp/plimsoll-postgres-programs/bin")
USER, PASSWORD = "admin", "admin-secret"
FLINK_JARS = [
    "org.apache.flink:flink-connector-jdbc-core:4.1.0-2.2",
    "org.apache.flink:flink-connector-jdbc-postgres:4.1.0-2.2",
    "org.postgresql:postgresql:42.7.15",
    "io.openlineage:openlineage-java:1.32.0",
    "io.openlineage:openlineage-sql-java:1.32.0",
]
# Flink then sends each row as it comes, and keeps none.
UPSERTS = {
    "table.exec.sink.require-on-conflict": "false",
    "table.exec.sink.upsert-materialize": "NONE",
}
SCALE = 20
ACCOUNTS = SCALE * 100_000
WRITTEN_ROWS = 1_000_000
LOOKUPS = 200_000
RUNS = 3
CAPTURED = {
    "pgbench_accounts": "aid INT PRIMARY KEY NOT ENFORCED, bid INT, abalance INT, filler STRING",
    "pgbench_tellers": "tid INT PRIMARY KEY NOT ENFORCED, tbalance INT",
    "pgbench_branches": "bid INT PRIMARY KEY NOT ENFORCED, bbalance INT",
    "marks": "id INT PRIMARY KEY NOT ENFORCED",
}
# The first result needs every column of every account.
WATCHED = """SELECT 'accounts', COUNT(*), MAX(aid) + MAX(bid) + MAX(CHAR_LENGTH(filler))
      FROM pgbench_accounts
    UNION ALL SELECT 'balance', 0, SUM(abalance) FROM pgbench_accounts
    UNION ALL SELECT 'tellers', 0, SUM(tbalance) FROM pgbench_tellers
    UNION ALL SELECT 'branches', 0, SUM(bbalance) FROM pgbench_branches
    UNION ALL SELECT 'mark', 0, id FROM marks"""


class Server:
    def __init__(self, port: int) -> None:
        self.port = port
        login = {"PGHOST": "127.0.0.1", "PGPORT": str(port), "PGUSER": USER, "PGPASSWORD": PASSWORD}
        os.environ.update(login, PGSSLMODE="disable", PGDATABASE="bench")
        with psycopg.connect(dbname="postgres", autocommit=True) as first:
            first.execute("DROP DATABASE IF EXISTS bench")
            first.execute("CREATE DATABASE bench")
        self.connection = psycopg.connect(autocommit=True)
        self.program("pgbench", "-i", "-q", "-s", str(SCALE))
        self.connection.execute("CREATE TABLE marks (id INT PRIMARY KEY); CHECKPOINT")

    def program(self, name: str, *arguments: str) -> str:
        command = [str(PROGRAMS / name), *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    def row(self, sql: str) -> Any:
        return self.connection.execute(sql).fetchone()

    def captured(self, table: str) -> str:
        return f"""CREATE TABLE {table} ({CAPTURED[table]}) WITH ('connector' = 'postgres-cdc',
            'hostname' = '127.0.0.1', 'port' = '{self.port}', 'username' = '{USER}',
            'password' = '{PASSWORD}', 'database-name' = 'bench', 'schema-name' = 'public',
            'table-name' = '{table}', 'slot.name' = 'bench',
            'debezium.database.sslmode' = 'disable')"""

    def jdbc(self, table: str, columns: str) -> str:
        return f"""CREATE TABLE {table} ({columns}) WITH ('connector' = 'jdbc',
            'url' = 'jdbc:postgresql://127.0.0.1:{self.port}/bench?sslmode=disable',
            'username' = '{USER}', 'password' = '{PASSWORD}', 'table-name' = '{table}')"""


class Capture:
    """A running job that follows pgbench's tables, and when each of its results was printed."""

    def __init__(self, server: Server, binary: Path, query: str) -> None:
        script = ";".join([*map(server.captured, CAPTURED), query])
        options = ["-q", "--workers", str(WORKERS), "--format", "csv"]
        self.started = time.perf_counter()
        self.job = subprocess.Popen(
            [binary, "run", *options, "-e", script], stdout=subprocess.PIPE, text=True
        )
        self.arrivals: dict[tuple[str, int], float] = {}
        self.values: dict[str, str] = {}
        threading.Thread(target=self.read, daemon=True).start()

    def read(self) -> None:
        for line in self.job.stdout or []:
            change, name, count, value = line.rstrip().split(",")
            if change.startswith("+"):
                self.values[name] = value
                self.arrivals[name, int(value if name == "mark" else count)] = time.perf_counter()

    def wait_for(self, name: str, number: int) -> float:
        while (name, number) not in self.arrivals:
            if self.job.poll() is not None:
                raise slt.Failure("plimsoll has ended")
            time.sleep(0.01)
        return self.arrivals[name, number]

    def stop(self) -> None:
        self.job.terminate()
        self.job.wait()


def measure_snapshot(server: Server, binary: Path) -> None:
    copies, snapshots = [], []
    for _ in range(RUNS):
        start = time.perf_counter()
        server.program("psql", "-X", "-o", os.devnull, "-c", "COPY pgbench_accounts TO STDOUT")
        copies.append(time.perf_counter() - start)
        capture = Capture(server, binary, WATCHED.split("UNION")[0])
        snapshots.append(capture.wait_for("accounts", ACCOUNTS) - capture.started)
        capture.stop()
    show("", ["COPY s", "ours s", "share"])
    show("snapshot", [min(copies), min(snapshots), min(copies) / min(snapshots)])


def measure_lag(server: Server, capture: Capture, label: str, *pace: str) -> None:
    """A mark is a row that goes through the same log. Its lag counts from before its INSERT."""
    command = [str(PROGRAMS / "pgbench"), "-n", "-M", "prepared", "-c", "8", "-T", "15", *pace]
    load = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    (last,) = server.row("SELECT COALESCE(MAX(id), 0) FROM marks")
    sent: dict[int, float] = {}
    is_loaded = True
    while is_loaded:
        is_loaded = load.poll() is None
        last += 1
        sent[last] = time.perf_counter()
        server.connection.execute("INSERT INTO marks VALUES (%s)", [last])
        time.sleep(0.02)
    lags = [1000 * (capture.wait_for("mark", mark) - start) for mark, start in sent.items()]
    rate = re.findall(r"tps = (\d+)", load.communicate()[0])[0]
    (balance,) = server.row("SELECT SUM(abalance) FROM pgbench_accounts")
    if {capture.values[name] for name in ("balance", "tellers", "branches")} != {str(balance)}:
        raise slt.Failure(f"the balance is {balance}, and plimsoll has {capture.values}")
    centiles = quantiles(lags, n=100)
    show(label, [rate, centiles[49], centiles[98], max(lags), lags[-1]])


def measure_capture(server: Server, binary: Path) -> None:
    capture = Capture(server, binary, WATCHED)
    try:
        capture.wait_for("accounts", ACCOUNTS)
        show("pgbench", ["per s", "50%, ms", "99%, ms", "most, ms", "last, ms"])
        measure_lag(server, capture, "paced", "-R", "1000")
        measure_lag(server, capture, "full")
        os.environ["PGOPTIONS"] = "-c synchronous_commit=off"
        measure_lag(server, capture, "no sync")
        del os.environ["PGOPTIONS"]
    finally:
        capture.stop()


def install_connector() -> None:
    lib = slt.FLINK_HOME / "pyflink" / "lib"
    if not lib.is_dir():
        slt.Flink().jvm.communicate()
    for jar in FLINK_JARS:
        if not list(lib.glob(f"{jar.split(':')[1]}-*")):
            flags = [f"-Dartifact={jar}", f"-DoutputDirectory={lib}"]
            subprocess.run(["mvn", "-q", "-B", "dependency:copy", *flags], check=True)


def write_input(folder: Path, rows: int) -> str:
    """One file for each of Flink's tasks. Gives the table that reads them."""
    folder.mkdir()
    rng = random.Random(1)
    for worker in range(WORKERS):
        with (folder / f"{worker}.csv").open("w") as file:
            for number in range(worker, rows, WORKERS):
                account, price = rng.randint(1, ACCOUNTS), rng.randrange(10**6) / 100
                print(f"{number},{account},customer {rng.getrandbits(60)},{price}", file=file)
    return f"""CREATE TABLE source (id BIGINT, account INT, name STRING, price DECIMAL(9, 2),
        seen AS PROCTIME()) WITH ('connector' = 'filesystem', 'path' = '{folder}',
        'format' = 'csv')"""


def measure_jdbc(server: Server, binary: Path, scratch: Path, cases: list[str]) -> None:
    columns = "id BIGINT, account INT, name STRING, price DECIMAL(9, 2)"
    key = ", PRIMARY KEY (id)"
    source = write_input(scratch / "rows", WRITTEN_ROWS)
    copy = "INSERT INTO written SELECT id, account, name, price FROM source"
    scripts = {
        "append": [source, server.jdbc("written", columns), copy],
        "upsert": [source, server.jdbc("written", f"{columns}{key} NOT ENFORCED"), copy],
        "update": [source, server.jdbc("written", f"{columns}{key} NOT ENFORCED"), copy],
        "lookup": [
            write_input(scratch / "keys", LOOKUPS),
            server.jdbc("pgbench_accounts", "aid INT, bid INT, abalance INT"),
            "CREATE TABLE nowhere (id BIGINT, bid INT, n INT) WITH ('connector' = 'blackhole')",
            """INSERT INTO nowhere SELECT id, bid, abalance FROM source
               JOIN pgbench_accounts FOR SYSTEM_TIME AS OF source.seen ON aid = account""",
        ],
    }
    install_connector()
    flink = FlinkTimer(scratch, "4g")
    show("jdbc", ["flink s", "ours s", "x flink"])
    try:
        for case in cases:
            *setup, insert = scripts[case]
            seconds: dict[str, list[float]] = {"flink": [], "ours": []}
            contents = set()
            for engine in RUNS * list(seconds):
                table = columns.replace("STRING", "TEXT") + ("" if case == "append" else key)
                # To be updated, each key is there already.
                present = WRITTEN_ROWS if case == "update" else 0
                server.connection.execute(
                    f"""DROP TABLE IF EXISTS written; CREATE TABLE written ({table});
                    INSERT INTO written (id) SELECT generate_series(0, {present} - 1); CHECKPOINT"""
                )
                if engine == "flink":
                    reply = flink.request(settings=SETTINGS | UPSERTS, setup=setup, insert=insert)
                    seconds[engine].append(reply["seconds"])
                else:
                    seconds[engine].append(time_plimsoll(binary, scripts[case], scratch).seconds)
                contents.add(server.row("SELECT SUM(hashtext(written::text)) FROM written"))
            if len(contents) > 1:
                raise slt.Failure(f"the engines have left different rows in `{case}`")
            theirs, ours = min(seconds["flink"]), min(seconds["ours"])
            show(case, [theirs, ours, theirs / ours])
    finally:
        flink.jvm.terminate()
        flink.jvm.wait()


def main() -> None:
    of_jdbc = ["append", "upsert", "update", "lookup"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["snapshot", "capture", *of_jdbc])
    parser.add_argument("--bin", type=os.path.abspath, required=True, help="the plimsoll binary")
    parser.add_argument("--port", type=int, required=True, help="the server's")
    args = parser.parse_args()
    server = Server(args.port)
    if "snapshot" in args.cases:
        measure_snapshot(server, args.bin)
    if "capture" in args.cases:
        measure_capture(server, args.bin)
    if cases := [case for case in args.cases if case in of_jdbc]:
        with tempfile.TemporaryDirectory() as scratch:
            measure_jdbc(server, args.bin, Path(scratch), cases)


if __name__ == "__main__":
    main()
