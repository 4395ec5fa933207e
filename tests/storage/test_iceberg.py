"""Iceberg, against Apache Iceberg's own REST catalog, pyiceberg and DuckDB."""

import random
import time
import uuid
from datetime import date, datetime, timezone
from datetime import time as time_of_day
from decimal import Decimal
from importlib.resources import files

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import KEY, SECRET, eventually, numbers
from proxy import Proxy
from pyiceberg import transforms, types
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.table import StaticTable
from pyiceberg.typedef import Record

OFTEN = "SET 'execution.checkpointing.interval' = '100 ms';"
BATCH = "SET 'execution.runtime-mode' = 'batch';"

COLUMNS = """id BIGINT, small INT, ratio DOUBLE, name STRING, blob BYTES, flag BOOLEAN,
    price DECIMAL(9, 2), vast DECIMAL(38, 10), born DATE, opens TIME(3), wall TIMESTAMP(6),
    instant TIMESTAMP_LTZ(6), tags ARRAY<STRING>, counts MAP<STRING, INT>,
    nested ROW<label STRING, points ARRAY<ROW<x DECIMAL(5, 1)>>>"""
FULL = {
    "id": 2**62,
    "small": -7,
    "ratio": 0.25,
    "name": "fjörd",
    "blob": b"\x00\xff",
    "flag": True,
    "price": Decimal("-1.28"),
    "vast": Decimal("1234567890123456789012345678.0123456789"),
    "born": date(1969, 12, 31),
    "opens": time_of_day(9, 30, 1, 250000),
    "wall": datetime(1965, 2, 3, 4, 5, 6, 789012),
    "instant": datetime(2025, 1, 31, 23, 0, 0, 5000, timezone.utc),
    "tags": ["a", None],
    "counts": [("k", 1), ("n", None)],
    "nested": {"label": "p", "points": [{"x": Decimal("12.8")}, None]},
}
ROWS = [FULL, dict.fromkeys(FULL)]


class Lake:
    """A database of the REST catalog. `script` has plimsoll use it."""

    def __init__(self, uri, store):
        self.keys = {
            "s3.endpoint": store.endpoint,
            "s3.region": "us-east-1",
            "s3.access-key-id": KEY,
            "s3.secret-access-key": SECRET,
        }
        self.catalog, self.name = RestCatalog("lake", uri=uri, **self.keys), f"d{uuid.uuid4().hex}"
        self.catalog.create_namespace(self.name)
        self.script = f"""CREATE CATALOG lake WITH ('type' = 'iceberg', 'catalog-type' = 'rest',
            'uri' = '{uri}'); USE lake.{self.name};"""

    def create(self, name, schema):
        return self.catalog.create_table((self.name, name), schema)

    def load(self, name):
        return self.catalog.load_table((self.name, name))


@pytest.fixture
def lake(catalog_uri, store):
    return Lake(catalog_uri, store)


def rows_of(table, *condition):
    return sorted(table.scan(*condition).to_arrow().to_pylist(), key=repr)


def test_every_type_goes_both_ways(plimsoll, lake):
    plimsoll.run(f"{lake.script} CREATE TABLE theirs ({COLUMNS})")
    theirs = lake.load("theirs")
    theirs.append(pa.Table.from_pylist(ROWS, theirs.schema().as_arrow()))
    plimsoll.run(f"{lake.script} CREATE TABLE ours AS TABLE theirs")
    ours = lake.load("ours")
    assert rows_of(ours) == sorted(ROWS, key=repr)
    [bounds] = ours.inspect.files()["readable_metrics"].to_pylist()
    for column in list(FULL)[:12]:
        assert bounds[column]["lower_bound"] == bounds[column]["upper_bound"] == FULL[column]
        assert bounds[column]["null_value_count"] == 1


def test_partitions_are_those_that_pyiceberg_makes(plimsoll, lake):
    plimsoll.run(f"{lake.script} CREATE TABLE theirs ({COLUMNS}); CREATE TABLE ours ({COLUMNS})")
    for name in ("theirs", "ours"):
        with lake.load(name).update_spec() as spec:
            for column in ("id", "blob", "price"):
                spec.add_field(column, transforms.BucketTransform(1000))
            spec.add_field("small", transforms.TruncateTransform(5))
            spec.add_field("name", transforms.TruncateTransform(3))
            spec.add_field("born", transforms.YearTransform())
            spec.add_field("wall", transforms.DayTransform())
            spec.add_field("instant", transforms.HourTransform())
            for column in ("flag", "vast", "opens"):
                spec.add_identity(column)
    theirs = lake.load("theirs")
    theirs.append(pa.Table.from_pylist(ROWS, theirs.schema().as_arrow()))
    plimsoll.run(f"{lake.script} INSERT INTO ours TABLE theirs")
    ours = lake.load("ours")
    files = [table.scan().plan_files() for table in (theirs, ours)]
    partitions = [sorted(repr(it.file.partition) for it in planned) for planned in files]
    assert partitions[0] == partitions[1] and len(partitions[0]) == 2
    assert rows_of(ours, "name = 'fjörd' AND small < 0 AND wall < '1965-02-04T00:00:00'") == [FULL]
    query = "SELECT small FROM theirs WHERE name = 'fjörd' AND born = DATE '1969-12-31'"
    assert plimsoll.run(lake.script + query) == ["+I[-7]"]


def test_columns_are_found_by_id(plimsoll, lake):
    point = pa.struct([("x", pa.int32()), ("y", pa.int32())])
    schema = pa.schema([("a", pa.int32()), ("b", pa.string()), ("ps", pa.list_(point))])
    table = lake.create("t", schema)
    table.append(pa.Table.from_pylist([{"a": 1, "b": "old", "ps": [{"x": 2, "y": 3}]}], schema))
    with table.update_schema() as update:
        update.rename_column("a", "renamed").update_column("a", types.LongType())
        update.rename_column("ps.element.x", "was_x").delete_column("b")
    with table.update_schema() as update:
        update.add_column("b", types.StringType()).rename_column("ps.element.y", "x")
    query = "SELECT renamed, b, ps[1].was_x, ps[1].x FROM t WHERE renamed = 1"
    assert plimsoll.run(lake.script + query) == ["+I[1, NULL, 2, 3]"]
    assert plimsoll.run(f"{lake.script} SELECT b FROM t") == ["+I[NULL]"]


def write_parquet(table, name, rows):
    path = f"{table.location()}/data/{name}.parquet"
    with table.io.new_output(path).create() as out:
        pq.write_table(rows, out)
    return path


def test_added_files_and_both_kinds_of_deleting(plimsoll, lake):
    rows = pa.table({"n": range(20_000)})
    table = lake.create("t", rows.schema)
    table.append(rows)
    table.delete("n >= 10000")
    # This file has no ids, so the table's name mapping finds its column.
    added = write_parquet(table, "added", pa.table({"n": range(10_000, 30_000)}))
    table.add_files([added])
    with table.update_schema() as update:
        update.rename_column("n", "m")

    # pyiceberg rewrites files in order to delete, so a file of positions is given to it ready-made.
    ids = [("file_path", pa.string(), 2147483546), ("pos", pa.int64(), 2147483545)]
    schema = pa.schema([pa.field(n, t, False, {"PARQUET:field_id": str(id)}) for n, t, id in ids])
    positions = pa.table([[added] * 3, [0, 8192, 19_999]], schema=schema)
    path = write_parquet(table, "positions", positions)
    deletes = DataFile.from_args(
        content=DataFileContent.POSITION_DELETES,
        file_path=path,
        file_format=FileFormat.PARQUET,
        partition=Record(),
        record_count=3,
        file_size_in_bytes=len(table.io.new_input(path)),
    )
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        append.append_data_file(deletes)
    left = table.scan().to_arrow()["m"].to_pylist()
    assert len(left) == 29_997
    query = f"{BATCH} {lake.script} SELECT COUNT(*), SUM(m) FROM t"
    assert plimsoll.run(query, "--batch-size", "777") == [f"+I[29997, {sum(left)}]"]


def kill_again_and_again(plimsoll, script, meanwhile=lambda: None):
    rng, state = random.Random(1), f"{plimsoll.url}/state"
    for kill in range(20):
        job = plimsoll.start(OFTEN + script, "--state", state, "--workers", str(1 + kill % 3))
        meanwhile()
        time.sleep(0.3 + rng.random())
        assert job.process.poll() is None, job.err.read_text()
        job.process.kill()
    plimsoll.run(script.replace("'1000')", "'10000000')"), "--state", state)


@pytest.mark.parametrize("kind", ["rest", "hadoop"])
def test_appends_are_exactly_once_through_kills(plimsoll, lake, store, kind):
    place, others = lake.script, []
    if kind == "hadoop":
        place = f"""CREATE CATALOG lake WITH ('type' = 'iceberg', 'catalog-type' = 'hadoop',
            'warehouse' = '{plimsoll.url}'); USE CATALOG lake;"""
    plimsoll.run(f"""{place} CREATE TABLE t (n BIGINT) WITH ('partitioning' = 'bucket(2, n)',
        'commit.manifest.min-count-to-merge' = '10')""")

    def append_as_another_writer():
        others.append(-1 - len(others))
        plimsoll.run(f"{place} INSERT INTO t VALUES {others[-1]}")

    script = f"{place} {numbers('s', 100_000, 1000)} INSERT INTO t TABLE s"
    kill_again_and_again(plimsoll, script, append_as_another_writer)
    if kind == "rest":
        table = lake.load("t")
    else:
        table = StaticTable.from_metadata(f"{plimsoll.url}/default/t", lake.keys)
    assert len(table.snapshots()) > 30
    assert sorted(table.scan().to_arrow()["n"].to_pylist()) == list(range(-20, 100_000))
    listed = sorted(it.file.file_path[10:] for it in table.scan().plan_files())
    assert store.keys(f"{table.location()[10:]}/data/") == listed


def test_upserts_are_read_by_duckdb_after_kills(plimsoll, tmp_path):
    place = f"""CREATE CATALOG lake WITH ('type' = 'iceberg', 'catalog-type' = 'hadoop',
        'warehouse' = '{tmp_path}/lake'); USE CATALOG lake;"""
    query = "SELECT n % 500 AS k, SUM(n) FROM s GROUP BY n % 500 HAVING SUM(n) % 7 <> 1"
    script = f"""{place} {numbers("s", 30_000, 1000)}
        CREATE TABLE IF NOT EXISTS t (k BIGINT PRIMARY KEY NOT ENFORCED, total BIGINT);
        INSERT INTO t {query}"""
    kill_again_and_again(plimsoll, script)
    reader = duckdb.connect(config={"autoinstall_known_extensions": False})
    for name in ("avro", "iceberg"):
        folder = files(f"duckdb_extension_{name}") / "extensions" / f"v{duckdb.__version__}"
        reader.load_extension(str(folder / f"{name}.duckdb_extension"))
    reader.execute("CREATE TABLE s AS SELECT range AS n FROM range(30000)")
    expected = sorted(reader.execute(query).fetchall())
    found = reader.execute("FROM iceberg_scan(?)", [f"{tmp_path}/lake/default/t"]).fetchall()
    assert sorted(found) == expected != []
    assert plimsoll.run(f"{place} TABLE t") == sorted(f"+I[{k}, {sum}]" for k, sum in expected)


def test_a_commit_whose_answer_is_lost_is_not_repeated(plimsoll, lake, catalog_uri):
    flaky = Proxy(int(catalog_uri.rsplit(":", 1)[1]), throttled=0.1, unanswered=0.3)
    place = lake.script.replace(catalog_uri, f"http://127.0.0.1:{flaky.port}")
    script = f"{numbers('s', 5000, 1000)} CREATE TABLE t (n BIGINT); INSERT INTO t TABLE s"
    plimsoll.run(OFTEN + place + script)
    assert sorted(lake.load("t").scan().to_arrow()["n"].to_pylist()) == list(range(5000))


def test_a_stream_of_what_pyiceberg_appends(plimsoll, lake):
    table = lake.create("t", pa.schema([("n", pa.int64())]))
    hint = "/*+ OPTIONS('streaming' = 'true', 'monitor-interval' = '50 ms') */"
    job = plimsoll.start(f"{lake.script} SELECT * FROM t {hint}")
    for n in (1, 2):
        table.append(pa.table({"n": [n]}))
        eventually(lambda: f"[{n}]" in job.out.read_text())  # noqa: B023
    table.delete("n = 1")
    job.hear("deletes rows")
    assert job.stop() == ["+I[1]", "+I[2]"]
