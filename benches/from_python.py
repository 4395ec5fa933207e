#!/usr/bin/env python3
"""Times a window aggregate from Python and from Rust, and what a function on batches costs.

It needs the wheel installed, NumPy, and the program that this builds:
cargo build --release -p plimsoll-python --example window_in_rust
"""

import argparse
import time
from collections.abc import Callable
from statistics import median
from subprocess import PIPE, Popen
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import plimsoll

ROWS = 10_000_000
WINDOWS = (
    "SELECT shop, window_end, COUNT(*), SUM(amount) "
    "FROM TUMBLE(TABLE sales, DESCRIPTOR(ts), INTERVAL '1' MINUTE) "
    "GROUP BY shop, window_start, window_end"
)
# The functions' own time is taken on batches that fit the processor's cache.
OWN_BATCH_ROWS = 65_536


def make_sales() -> pa.Table:
    """The same rows as in `python/examples/window_in_rust.rs`."""
    row = np.arange(ROWS)
    times = pa.array(row, pa.timestamp("ms"))
    return pa.table({"shop": row * 7919 % 1000, "amount": row % 100, "ts": times})


def compare_windows(sales: pa.Table, program: str, runs: int) -> None:
    in_python, in_rust = [], []
    with Popen([program], stdin=PIPE, stdout=PIPE, text=True) as rust:
        assert rust.stdin and rust.stdout
        for _ in range(runs):
            print(WINDOWS, file=rust.stdin, flush=True)
            seconds, rows = rust.stdout.readline().split()
            in_rust.append(float(seconds))

            began = time.perf_counter()
            session = plimsoll.Session()
            session.create_table("sales", sales, "WATERMARK FOR ts AS ts")
            result = session.query(WINDOWS).to_arrow()
            in_python.append(time.perf_counter() - began)
            assert result.num_rows == int(rows)
    from_python, from_rust = median(in_python), median(in_rust)
    print(
        f"windows: {from_python:.3f} s from Python, {from_rust:.3f} s from Rust, "
        f"{from_python / from_rust:.2f} times"
    )


def product(amounts: pa.Array) -> Any:
    return pc.multiply(amounts, 1.5)


def wave(amounts: pa.Array) -> Any:
    values = amounts.to_numpy()
    return np.sin(values) * np.exp(-values / 100)


def digits(amounts: pa.Array) -> Any:
    return pc.count_substring_regex(amounts.cast(pa.string()), "[1-5]").cast(pa.float64())


def time_function(sales: pa.Table, function: Callable[[pa.Array], Any], runs: int) -> None:
    """On one worker, so that the times add up."""
    session = plimsoll.Session()
    session.set_workers(1)
    session.set("execution.runtime-mode", "batch")
    session.create_table("sales", sales)
    session.register_function("f", plimsoll.scalar("BIGINT", "DOUBLE", on_batches=True)(function))
    batches = [batch["amount"] for batch in sales.to_batches(OWN_BATCH_ROWS)]

    def seconds_of(query: str) -> float:
        began = time.perf_counter()
        session.query(query).to_arrow()
        return time.perf_counter() - began

    own, added = [], []
    for _ in range(runs):
        began = time.perf_counter()
        for batch in batches:
            function(batch)
        own.append(time.perf_counter() - began)
        without = seconds_of("SELECT COUNT(amount) FROM sales")
        added.append(seconds_of("SELECT COUNT(f(amount)) FROM sales") - without)
    print(
        f"{function.__name__}: {median(own):.3f} s by itself, adds {median(added):.3f} s, "
        f"{median(added) / median(own):.2f} times"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rust", default="target/release/examples/window_in_rust")
    parser.add_argument("--runs", type=int, default=15, help="each figure is the median of these")
    args = parser.parse_args()
    sales = make_sales()
    compare_windows(sales, args.rust, args.runs)
    for function in [product, wave, digits]:
        time_function(sales, function, args.runs)


if __name__ == "__main__":
    main()
