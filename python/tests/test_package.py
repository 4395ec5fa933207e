"""The installed package, as a notebook or a script uses it."""

import datetime
import itertools
import os
import signal
import subprocess
import sys
import threading
from decimal import Decimal
from pathlib import Path
from xml.etree import ElementTree

import nbclient
import nbformat
import numpy
import pandas
import polars
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import plimsoll

ROOT = Path(__file__).resolve().parent.parent.parent
COMMAND = Path(sys.executable).parent / "plimsoll"
WINDOWS = """SELECT shop, SUM(amount) AS total
    FROM TUMBLE(TABLE sales, DESCRIPTOR(ts), INTERVAL '1' MINUTE)
    GROUP BY shop, window_start, window_end ORDER BY total"""
ENDLESS = "CREATE TABLE endless (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '100')"
pytestmark = pytest.mark.filterwarnings("ignore:the state of the")


def at(seconds):
    return datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=seconds)


@pytest.fixture
def session():
    session = plimsoll.Session()
    session.create_table("t", pa.table({"k": ["a", "b", "a", None], "n": [1, 2, 3, None]}))
    return session


@pytest.mark.parametrize("frame", [pandas.DataFrame, polars.DataFrame, pa.table])
def test_a_windowed_query_on_a_frame(session, frame):
    times = list(map(at, [1, 2, 3, 61]))
    sales = {"shop": ["x", "y", "x", "x"], "amount": [1, 2, 4, 8], "ts": times}
    session.create_table("sales", frame(sales), "WATERMARK FOR ts AS ts")
    job = session.query(WINDOWS)
    assert job.schema.names == ["shop", "total"]
    assert job.to_pandas().to_dict("list") == {"shop": ["y", "x", "x"], "total": [2, 5, 8]}
    assert polars.DataFrame(job).rows() == job.final_table()
    assert job.metrics()["rows_out"].iloc[0] == 4
    assert session.query("SELECT * FROM sales WHERE FALSE").to_arrow().shape == (0, 3)


def test_values_come_back_as_they_went_in(session):
    row = (Decimal("1.50"), datetime.date(2025, 1, 2), at(1.5), b"\0", [1, None], {"x": True})
    session.create_table("all_types", pa.table({f"c{n}": [value] for n, value in enumerate(row)}))
    assert session.query("TABLE all_types").final_table() == [row]
    frame = pandas.DataFrame({"c": pandas.Categorical(["u", "v", "u"])})
    session.create_table("picked", frame[frame.c == "u"])
    assert session.query("TABLE picked").final_table() == [("u",), ("u",)]


def test_inputs_are_stepped_and_late_rows_are_told_of(session):
    columns = "shop STRING, amount INT, ts TIMESTAMP(3), WATERMARK FOR ts AS SOURCE_WATERMARK()"
    with session.create_input("sales", columns) as sales:
        job = session.query(WINDOWS.replace("ORDER BY total", ""))
        sales.insert(("x", 1, 1000))
        sales.insert({"ts": at(2), "shop": "x", "amount": 2})
        sales.insert(pandas.DataFrame({"shop": ["x"], "amount": [4], "ts": [at(3)]}))
        assert job.step() == []
        sales.advance_watermark(60_000)
        assert job.step() == [plimsoll.Change("+I", ("x", 7))]
        with pytest.raises(plimsoll.Error, match="a value for each of shop, amount, ts"):
            sales.insert(("x", 1))
        sales.insert(("x", 100, 5))
    with pytest.warns(plimsoll.QueryWarning, match="1 late row"):
        assert list(job) == []
    assert job.status().late_rows == 1


def test_changes_and_the_clock(session):
    numbers = session.create_updating_input("numbers", "n INT")
    session.set_clock(5000)
    job = session.query("SELECT MAX(n), UNIX_TIMESTAMP() FROM numbers")
    numbers.insert(1)
    numbers.insert(2)
    assert job.step() == [("+I", (2, 5))]
    numbers.delete(2)
    assert [kind for kind, _ in job.step()] == ["-U", "+U"]


def test_functions_by_the_row_and_on_batches(session):
    @plimsoll.aggregate("BIGINT", "BIGINT")
    class Total:
        total = 0

        def add(self, n):
            self.total += n or 0

        def result(self):
            return self.total

    @plimsoll.aggregate("BIGINT", "BIGINT", on_batches=True)
    class Largest:
        largest = 0

        def add(self, numbers):
            self.largest = max(self.largest, pc.max(numbers).as_py() or 0)

        def merge(self, other):
            self.largest = max(self.largest, other.largest)

        def result(self):
            return self.largest

    def lists(numbers):
        return pa.array([[{"i": n}] for n in numbers.to_pylist()])

    functions = {
        "label": plimsoll.scalar("*", "STRING")(lambda k, n: f"{k}{n}"),
        "twice": plimsoll.scalar("BIGINT", "BIGINT", on_batches=True)(lambda n: pc.multiply(n, 2)),
        "upto": plimsoll.table("BIGINT", "i INT")(lambda n: range(n or 0)),
        "same": plimsoll.table("BIGINT", "i INT", on_batches=True)(lists),
        "total": Total,
        "largest": Largest,
    }
    for name, function in functions.items():
        session.register_function(name, function)
    results = {
        "SELECT label(k, twice(n)) FROM t": [("a2",), ("b4",), ("a6",), ("NoneNone",)],
        "SELECT SUM(i), COUNT(*) FROM t, LATERAL TABLE(upto(n))": [(4, 6)],
        "SELECT SUM(i), COUNT(*) FROM t, LATERAL TABLE(same(n))": [(6, 4)],
        "SELECT total(n), largest(n) FROM t GROUP BY k ORDER BY k": [(0, 0), (4, 3), (2, 2)],
    }
    for query, rows in results.items():
        assert session.query(query).final_table() == rows


def test_errors_have_their_place_and_their_traceback(session):
    @plimsoll.scalar("BIGINT", "DOUBLE")
    def inverse(n):
        return 1 / (n - 2)

    session.register_function("inverse", inverse)
    job = session.query("SELECT inverse(n) FROM t")
    for _ in range(2):
        with pytest.raises(plimsoll.Error) as failure:
            list(job)
    for part in ["table `t`, row 2", "ZeroDivisionError", "return 1 / (n - 2)"]:
        assert part in str(failure.value)
    with pytest.raises(plimsoll.Error, match="unknown column `m`"):
        session.query("SELECT m FROM t")
    with pytest.raises(plimsoll.Error, match="would never end"):
        session.run(f"{ENDLESS}; TABLE endless")
    with pytest.raises(TypeError, match="has no SQL types"):
        session.register_function("f", len)


def test_the_table_has_the_rows_that_steps_have_given(session):
    with session.create_input("numbers", "n INT") as numbers:
        job = session.query("SELECT n, COUNT(*) FROM numbers GROUP BY n")
        for n in [1, 2, 1]:
            numbers.insert(n)
            assert job.step()[-1].row[0] == n
        with pytest.raises(plimsoll.Error, match="column `n` cannot hold 1.7"):
            numbers.insert(1.7)
    assert sorted(job.final_table()) == [(1, 2), (2, 1)]
    with pytest.warns(plimsoll.QueryWarning, match="that earlier queries have read"):
        assert session.query("TABLE numbers").final_table() == []

    with session.query("SELECT n FROM t") as job:
        assert [next(job).row, *(row for _, row in job.step())] == [(1,), (2,), (3,), (None,)]
        with pytest.raises(plimsoll.Error, match="iterating has taken"):
            job.to_arrow()
    assert job.status().rows_read == 4


def test_an_insert_needs_nobody_to_keep_its_job(tmp_path):
    script = '''
import plimsoll
session = plimsoll.Session()
session.run("CREATE TABLE o (n INT) WITH ('connector'='filesystem', 'path'='o', 'format'='csv')")
numbers = session.create_input("numbers", "n INT")
session.query("INSERT INTO o VALUES 1")
session.query("INSERT INTO o TABLE numbers")
numbers.insert(2)
'''
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, timeout=90)
    assert sorted(file.read_text() for file in (tmp_path / "o").iterdir()) == ["1\n", "2\n"]


def test_results_are_made_to_fit_or_refused(session):
    def call(result, body, on_batches=False):
        session.register_function("f", plimsoll.scalar("*", result, on_batches=on_batches)(body))
        return [value for (value,) in session.query("SELECT f(n) FROM t").final_table()]

    assert call("DECIMAL(5, 2)", lambda _: Decimal(2) / 3)[0] == Decimal("0.67")
    assert call("ARRAY<ROW<a INT, b INT>>", lambda n: [[n, pandas.NA]])[0] == [{"a": 1, "b": None}]
    assert call("MAP<STRING, INT>", lambda n: {"a": n})[0] == {"a": 1}
    assert call("BIGINT", lambda n: n.to_pandas() * 2, on_batches=True) == [2, 4, 6, None]
    frames = call("ROW<a INT>", lambda n: pandas.DataFrame({"a": range(len(n))}), on_batches=True)
    assert frames[1] == {"a": 1}
    with pytest.raises(plimsoll.Error, match="1.7 is no whole number"):
        call("INT", lambda _: 1.7)
    with pytest.raises(plimsoll.Error, match="a value for each of a, b"):
        call("ROW<a INT, b INT>", lambda _: {"A": 1, "b": 2})


def test_functions_with_arrays_lists_and_chance(session):
    @plimsoll.aggregate("BIGINT", "INT")
    class Length(list):
        add = list.append

        def result(self):
            return len(self)

    counter = itertools.count()
    session.register_function("size", Length)
    session.register_function("upto", plimsoll.table("*", "i INT")(lambda n: numpy.arange(n or 0)))
    draw = plimsoll.scalar("", "INT")(lambda: next(counter))
    session.register_function("draw", draw.non_deterministic())
    query = "SELECT size(n), COUNT(DISTINCT draw()) FROM t, LATERAL TABLE(upto(n))"
    assert session.query(query).final_table() == [(6, 6)]


def test_a_function_keeps_what_is_local_to_its_thread(session):
    local = threading.local()

    @plimsoll.scalar("BIGINT", "BIGINT", on_batches=True)
    def calls(numbers):
        local.calls = getattr(local, "calls", 0) + 1
        return [local.calls] * len(numbers)

    session.set_workers(1)
    session.set_batch_size(1)
    session.register_function("calls", calls.non_deterministic())
    session.create_table("three", pa.table({"n": [7, 8, 9]}))
    assert session.query("SELECT calls(n) FROM three").final_table() == [(1,), (2,), (3,)]


def test_an_index_of_times_is_a_column(session):
    session.create_table("timed", pandas.DataFrame({"n": [1]}, index=pandas.DatetimeIndex([at(1)])))
    assert session.query("TABLE timed").final_table() == [(at(1), 1)]
    with pytest.raises(TypeError, match="not Series"):
        session.create_table("series", pandas.Series([1]))


def test_another_thread_stops_a_job_and_a_function_uses_its_session(session):
    session.run(ENDLESS)
    job = session.query("SELECT COUNT(*) FROM endless WHERE n IS NULL")
    threading.Timer(0.2, job.stop).start()
    assert job.final_table() == []

    seen = []
    ask = plimsoll.scalar("*", "INT")(lambda _: seen.extend(session.query("VALUES 7").final_table()))
    session.register_function("ask", ask)
    session.run("SELECT ask(n) FROM t WHERE n = 1")
    assert seen == [(7,)]


def test_a_job_may_be_collected_by_its_own_worker_and_outlives_a_fork():
    script = f'''
import gc, os, sys, threading, plimsoll
dropped, collected = threading.Event(), threading.Event()
def collect(n):
    dropped.wait()
    gc.collect()
    collected.set()
session = plimsoll.Session()
session.register_function("f", plimsoll.scalar("INT", "INT")(collect))
session.run("""{ENDLESS}""")
job = session.query("TABLE endless")
if os.fork() == 0:
    sys.exit(0)
assert os.wait()[1] == 0
gc.disable()
cycle = [session.query("SELECT f(n) FROM endless")]
cycle.append(cycle)
del cycle
dropped.set()
collected.wait()
'''
    command = [sys.executable, "-W", "ignore", "-c", script]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert (ended.returncode, ended.stderr) == (0, "")


def test_the_command_runs_nexmark_in_other_processes():
    arguments = ["nexmark", "q0", "--events", "1000", "--workers", "1", "--format", "csv"]
    assert "q0" in subprocess.check_output([COMMAND, *arguments], text=True, timeout=90)


def test_ctrl_c_stops_a_query(session):
    # A shell starts a command in the background with this signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    started = threading.Event()

    @plimsoll.scalar("INT", "INT")
    def note(n):
        started.set()
        return n

    def interrupt():
        started.wait()
        os.kill(os.getpid(), signal.SIGINT)

    session.register_function("note", note)
    session.run(ENDLESS)
    with pytest.raises(KeyboardInterrupt):
        job = session.query("SELECT note(n) FROM endless")
        threading.Timer(0.2, interrupt).start()
        job.to_arrow()
    with pytest.raises(plimsoll.Error, match="closed"):
        job.step()


def test_the_interpreter_ends_after_ctrl_c_amid_a_slow_function():
    script = """
import os, signal, time, pyarrow, plimsoll
signal.signal(signal.SIGINT, signal.default_int_handler)

@plimsoll.scalar("BIGINT", "BIGINT")
def slow(number):
    if number == 0:
        os.kill(os.getpid(), signal.SIGINT)
    time.sleep(0.02)
    return number

session = plimsoll.Session()
session.register_function("slow", slow)
session.create_table("t", pyarrow.table({"n": range(100_000)}))
session.query("SELECT slow(n) FROM t").to_arrow()
"""
    command = [sys.executable, "-c", script]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert ended.returncode == -signal.SIGINT and ended.stderr.endswith("KeyboardInterrupt\n")


def test_the_interpreter_ends_while_a_job_calls_a_function():
    script = f'''
import plimsoll
session = plimsoll.Session()
session.register_function("f", plimsoll.scalar("INT", "INT")(abs))
session.run("""{ENDLESS}""")
job = session.query("SELECT f(n / 2) FROM endless")
print(next(job).kind)
'''
    assert subprocess.check_output([sys.executable, "-c", script], timeout=90) == b"+I\n"


PYFLINK = """
from pyflink.common import Row
from pyflink.table import AggregateFunction, DataTypes, ScalarFunction
from pyflink.table.udf import udaf, udf, udtf

@udf(input_types=[DataTypes.STRING()], result_type=DataTypes.STRING())
def shout(text):
    return text.upper()

class Scale(ScalarFunction):
    def open(self, context):
        self.factor = int(context.get_job_parameter("factor", "10"))
    def eval(self, n):
        return n * self.factor

scale = udf(Scale(), result_type="BIGINT")
plus = udf(lambda a, b: a + b, result_type=DataTypes.BIGINT(), func_type="pandas")

@udtf(result_types=[DataTypes.STRING(), DataTypes.INT()])
def words(line):
    for word in line.split():
        yield Row(word, len(word))

class Total(AggregateFunction):
    def create_accumulator(self):
        return [0]
    def accumulate(self, accumulator, n):
        accumulator[0] += n
    def get_value(self, accumulator):
        return accumulator[0]

total = udaf(Total(), result_type="BIGINT", accumulator_type="ARRAY<BIGINT>")
mean = udaf(lambda n: n.mean(), result_type=DataTypes.DOUBLE(), func_type="pandas")
"""


def test_the_command_runs_a_flink_script_with_pyflink_functions(tmp_path):
    (tmp_path / "tools.py").write_text(PYFLINK)
    names = ["shout", "scale", "plus", "words", "total", "mean"]
    script = "".join(f"CREATE FUNCTION {it} AS 'tools.{it}' LANGUAGE PYTHON;" for it in names)
    script += """SET 'execution.runtime-mode' = 'batch';
        SELECT shout(MIN(word)), total(plus(scale(size), size)), mean(size)
        FROM (VALUES 'to be', 'or not') AS t (line), LATERAL TABLE(words(line)) AS w (word, size)"""

    def run(sql):
        command = [COMMAND, "run", "-e", sql]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    ended = run(script)
    assert (ended.returncode, ended.stdout) == (0, "+I[BE, 99, 2.25]\n"), ended.stderr
    (tmp_path / "lib").mkdir()
    (tmp_path / "tools.py").rename(tmp_path / "lib/tools.py")
    files = "SET 'python.files' = 'lib/tools.py';"
    factor = "SET 'pipeline.global-job-parameters' = 'other:1, factor:100';"
    assert run(files + factor + script).stdout == "+I[BE, 909, 2.25]\n"
    assert "set it before CREATE FUNCTION" in run(f"{files} {script}; {factor}").stderr
    ended = run("CREATE FUNCTION f AS 'missing.f' LANGUAGE PYTHON")
    assert ended.returncode == 1 and "No module named 'missing'" in ended.stderr


def test_a_plan_is_data_and_a_drawing(session):
    plan = session.plan("SELECT k, COUNT(*) FROM t WHERE k <> '<b>' GROUP BY k")
    assert plan.operators[0]["name"] == "Scan" and "GroupAggregate" in repr(plan)
    drawing = ElementTree.fromstring(plan._repr_svg_())
    assert len(drawing.findall("{*}g")) == len(plan.operators)
    assert "'<b>'" in "".join(drawing.itertext())


def test_the_notebook_runs(tmp_path):
    notebook = nbformat.read(ROOT / "examples/watermark_delay.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=300)
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in data for data in shown)
    assert any("image/svg+xml" in data for data in shown)
    assert any("<td>6000</td>" in data.get("text/html", "") for data in shown)
