"""Sessions, and the inputs that feed their tables."""

import atexit
import sys
import weakref
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from . import _native
from .functions import as_function
from .job import Job
from .plan import Plan

# Their workers must not call a function while the interpreter is being taken down.
_running: weakref.WeakSet[_native.Job | _native.Session] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    for native in list(_running):
        native.close()


def _as_stream(frame: Any) -> pa.RecordBatchReader:
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(frame, pandas.DataFrame):
        # An index without a name only numbers the rows.
        has_names = any(name is not None for name in frame.index.names)
        frame = pa.Table.from_pandas(frame, preserve_index=has_names)
    if not hasattr(frame, "__arrow_c_stream__"):
        raise TypeError(f"expected a frame of pandas, Polars or pyarrow, not {type(frame).__name__}")
    return pa.RecordBatchReader.from_stream(frame)


class Input:
    """Hands rows and watermarks to a table. Closing it, as `with` does, ends the table."""

    def __init__(self, native: _native.Input) -> None:
        self._native, self._schema = native, native.schema()

    def insert(self, rows: Any) -> None:
        """Adds a frame, or one row: a tuple, a dict, or for a table of one column a bare value."""
        for batch in self._batches(rows):
            self._native.insert(batch)

    def delete(self, rows: Any) -> None:
        """Takes back rows that were added."""
        for batch in self._batches(rows):
            self._native.delete(batch)

    def advance_watermark(self, millis: int) -> None:
        """Says that no more rows will come with a time up to this, in milliseconds since 1970."""
        self._native.advance_watermark(millis)

    def close(self) -> None:
        self._native.close()

    def __enter__(self) -> "Input":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _batches(self, rows: Any) -> list[pa.RecordBatch]:
        if hasattr(rows, "__arrow_c_stream__"):
            return list(_as_stream(rows))
        names = self._schema.names
        if isinstance(rows, Mapping) and rows.keys() == set(names):
            rows = tuple(rows[name] for name in names)
        values = rows if isinstance(rows, tuple) else (rows,)
        if len(values) != len(names):
            raise _native.Error(f"expected a value for each of {', '.join(names)}, not {rows!r}")
        arrays = [pa.array([value], field.type) for value, field in zip(values, self._schema)]
        return [pa.record_batch(arrays, schema=self._schema)]


class Session:
    """A catalog and its settings, in which statements run."""

    def __init__(self) -> None:
        self._native = _native.Session()
        _running.add(self._native)

    def set(self, key: str, value: str) -> str | None:
        """Does what `SET` does, and gives a note if the setting has no effect here."""
        return self._native.set(key, value)

    def set_workers(self, workers: int) -> None:
        """Sets how many threads each job runs on. It changes no final result."""
        self._native.set_workers(workers)

    def set_batch_size(self, rows: int) -> None:
        """Limits the rows of one round. With 1, the changelog shows the effect of each row."""
        self._native.set_batch_size(rows)

    def set_clock(self, millis: int) -> None:
        """Sets the processing time of the jobs that start after the first call. It stands still."""
        self._native.set_clock(millis)

    def create_table(self, name: str, frame: Any, declarations: str = "") -> None:
        """Makes a frame of pandas, Polars or pyarrow a table, whose buffers it shares.

        `declarations` has what else stands between the parentheses of `CREATE TABLE`, such as
        `WATERMARK FOR ts AS ts - INTERVAL '5' SECOND`, or another type for a column.
        """
        self._native.create_table(name, declarations, _as_stream(frame))

    def create_input(self, name: str, columns: str) -> Input:
        """Creates a table to which the handle adds rows. `columns` is as in `CREATE TABLE`."""
        return Input(self._native.create_input(name, columns, False))

    def create_updating_input(self, name: str, columns: str) -> Input:
        """Likewise one from which rows can be deleted too."""
        return Input(self._native.create_input(name, columns, True))

    def register_function(self, name: str, function: Any) -> None:
        """Lets SQL call a function of `scalar`, `table` or `aggregate`, or one of PyFlink's."""
        self._native.register_function(name, as_function(function))

    def run(self, script: str) -> list[str]:
        """Runs each statement to its end, and gives the notes and warnings. Rows are dropped."""
        remarks = self._native.run(script)
        if remarks is None:
            raise _native.Error(
                "a statement reads a stream, so it would never end; start it with `query`"
            )
        return remarks

    def query(self, sql: str) -> Job:
        """Starts a query or an `INSERT`."""
        native = self._native.query(sql)
        _running.add(native)
        return Job(native)

    def plan(self, sql: str) -> Plan:
        """The plan of a query or an `INSERT`, without running it."""
        plans = self._native.explain(sql)
        if len(plans) != 1:
            raise _native.Error("expected one query or INSERT")
        return Plan(*plans[0])
