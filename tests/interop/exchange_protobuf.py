#!/usr/bin/env python3
"""Has plimsoll read messages of Google's protobuf, and has that read what it writes of those."""

import io
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, message_factory, proto

MONEY = 'syntax = "proto3"; package common; message Money { sint64 cents = 1; }'

ORDERS = """syntax = "{syntax}";
package shop;
import "common/money.proto";
import "google/protobuf/timestamp.proto";
option java_package = "com.example";
enum State {{ OPEN = 0; SHUT = 5; }}
message Order {{
  message Line {{ {optional} string item = 1; repeated double weights = 2; }}
  {optional} int32 a = 1;
  {optional} int64 b = 2;
  {optional} uint32 c = 3;
  {optional} uint64 d = 4;
  {optional} sint32 e = 5;
  {optional} fixed32 f = 6;
  {optional} fixed64 g = 7;
  {optional} sfixed32 h = 8;
  {optional} sfixed64 i = 9;
  {optional} float ratio = 10;
  {optional} bool flag = 11;
  {optional} string name = 12;
  {optional} bytes blob = 13;
  {optional} State state = 14;
  repeated State history = 15;
  repeated Line lines = 16;
  map<int64, common.Money> prices = 17;
  {optional} google.protobuf.Timestamp placed = 18;
  oneof payment {{ common.Money cash = 19; Line voucher = 20; }}
}}"""

COLUMNS = """a INT, b BIGINT, c BIGINT, d DECIMAL(20, 0), e INT, f BIGINT, g DECIMAL(20, 0), h INT,
    i BIGINT, ratio FLOAT, flag BOOLEAN, name STRING, blob BYTES, state STRING, history ARRAY<INT>,
    lines ARRAY<ROW<item STRING, weights ARRAY<DOUBLE>>>, prices MAP<BIGINT, ROW<cents BIGINT>>,
    placed ROW<seconds BIGINT, nanos INT>, cash ROW<cents BIGINT>, voucher ROW<item STRING>"""

FULL: dict[str, Any] = {
    **dict(a=-1, b=-(2**63), c=2**32 - 1, d=2**64 - 1, e=-(2**31), f=2**31, g=2**63, h=-2, i=-3),
    "ratio": 0.25,
    "flag": True,
    "name": "fjörd",
    "blob": b"\x00\xff\n",
    "state": "SHUT",
    "history": [0, 5],
    "lines": [{"item": "tea", "weights": [1.5, 0]}],
    "prices": {0: {"cents": -128}},
    "placed": {"seconds": 1709290800, "nanos": 5},
    "voucher": {"item": "gift"},
}
SHOWN = (
    "+I[-1, -9223372036854775808, 4294967295, 18446744073709551615, -2147483648, 2147483648, "
    "9223372036854775808, -2, -3, 0.25, TRUE, fjörd, x'00ff0a', SHUT, [0, 5], [(tea, [1.5, 0.0])], "
    "{0=(-128)}, (1709290800, 5), NULL, (gift)]"
)
SHOWN_EMPTY = {
    "proto2": f"+I[{', '.join(['NULL'] * 20)}]",
    "proto3": f"+I[{'0, ' * 9}0.0, FALSE, , x'', OPEN, {', '.join(['NULL'] * 6)}]",
}


def compile_schema(folder: Path, syntax: str) -> Any:
    """Writes the `.proto` files and their descriptor set, and gives the class of orders."""
    (folder / "imports/common").mkdir(parents=True)
    (folder / "imports/common/money.proto").write_text(MONEY)
    optional = "optional" if syntax == "proto2" else ""
    (folder / "orders.proto").write_text(ORDERS.format(syntax=syntax, optional=optional))
    flags = ["-I.", "-Iimports", "--include_imports", "--descriptor_set_out=orders.desc"]
    protoc = [sys.executable, "-m", "grpc_tools.protoc"]
    subprocess.run([*protoc, *flags, "orders.proto"], cwd=folder, check=True)
    files = descriptor_pb2.FileDescriptorSet.FromString((folder / "orders.desc").read_bytes()).file
    return message_factory.GetMessages(files)["shop.Order"]


def run(folder: Path, schema: str, sql: str) -> subprocess.CompletedProcess[str]:
    tables = "".join(
        f"""CREATE TABLE {name} ({COLUMNS}) WITH ('connector' = 'filesystem', 'path' = '{name}',
        'format' = 'protobuf', 'protobuf.message-class-name' = 'com.example.Orders$Order',
        'protobuf.schema-file' = '{schema}', 'protobuf.import-paths' = 'imports',
        'sink.parallelism' = '1');"""
        for name in ("theirs", "ours")
    )
    command = [str(Path(sys.argv[1]).resolve()), "run", "-e", tables + sql]
    return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")


def exchange(folder: Path, syntax: str, schema: str) -> None:
    order = compile_schema(folder, syntax)
    many = {key: {"cents": key} for key in range(1, 40)}
    orders = [order(**FULL), order(), order(prices=many, cash={})] * 2000
    theirs = io.BytesIO()
    for message in orders:
        proto.serialize_length_prefixed(message, theirs)
    (folder / "theirs").write_bytes(theirs.getvalue())

    copied = run(folder, schema, "INSERT INTO ours SELECT * FROM theirs; SELECT * FROM theirs")
    assert copied.returncode == 0, copied.stderr
    lines = copied.stdout.splitlines()
    assert lines[:2] == [SHOWN, SHOWN_EMPTY[syntax]], lines[:2]
    [written] = (folder / "ours").iterdir()
    ours = io.BytesIO(written.read_bytes())
    assert list(iter(lambda: proto.parse_length_prefixed(order, ours), None)) == orders

    (folder / "theirs").write_bytes(theirs.getvalue()[:-1])
    cut = run(folder, schema, "SELECT a FROM theirs")
    assert cut.returncode == 1 and "cut off" in cut.stderr, cut.stderr
    assert len(cut.stdout.splitlines()) == len(orders) - 1


if __name__ == "__main__":
    for syntax in ("proto2", "proto3"):
        for schema in ("orders.proto", "orders.desc"):
            with tempfile.TemporaryDirectory() as scratch:
                exchange(Path(scratch), syntax, schema)
    print("protobuf agrees with Google's library")
