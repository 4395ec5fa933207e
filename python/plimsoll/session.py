"""Sessions, and the inputs that feed their tables."""

import atexit
import os
import sys
import warnings
import weakref
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from . import _native
from .functions import as_function, is_exiting
from .job import Job, QueryWarning
from .plan import Plan
from .values import array_of, fields_of

# Their workers must not call a function while the interpreter is being taken down.
_sessions: weakref.WeakSet[_native.Session] = weakref.WeakSet()
_jobs: weakref.WeakSet[_native.Job] = weakref.WeakSet()

# Each INSERT from a stream, with its process. It goes on whether or not its caller keeps it.
_inserts: list[tuple[int, Job]] = []


# Handlers run in reverse order, so this follows `_close_all`, even if Ctrl-C has cut that short.
atexit.register(_native.prepare_exit)


@atexit.register
def _close_all() -> None:
    for process, insert in _inserts:
        if process == os.getpid() and insert._last_figures is None:
            try:
                insert.stop()
                insert.to_arrow()
            except _native.Error as error:
                warnings.warn(f"an INSERT has failed: {error}", QueryWarning, stacklevel=1)
    is_exiting.set()
    for job in list(_jobs):
        job.close(True)
    for session in list(_sessions):
        session.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_native.forget_threads)


def _as_stream(frame: Any) -> pa.RecordBatchReader:
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(frame, pandas.DataFrame):
        # An index of integers without a name only numbers the rows.
        is_numbering = frame.index.name is None and frame.index.inferred_type in ("integer", "empty")
        frame = pa.Table.from_pandas(frame if is_numbering else frame.reset_index(), None, False)
    if not hasattr(frame, "__arrow_c_stream__") or hasattr(frame, "dtype"):
        raise TypeError(f"expected a frame of pandas, Polars or pyarrow, not {type(frame).__name__}")
    return pa.RecordBatchReader.from_stream(frame)


class Input:
    """Hands rows and watermarks to a table. Closing it, as `with` does, ends the table."""

    def __init__(self, native: _native.Input) -> None:
        self._native, self._schema = native, native.schema()
        self._is_open = True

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
        self._is_open = False
        self._native.close()

    def __enter__(self) -> "Input":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _batches(self, rows: Any) -> list[pa.RecordBatch]:
        if hasattr(rows, "__arrow_c_stream__"):
            return list(_as_stream(rows))
        names = self._schema.names
        is_row = isinstance(rows, tuple) or isinstance(rows, Mapping) and rows.keys() == set(names)
        try:
            values = fields_of(rows if is_row else (rows,), names)
        except ValueError as error:
            raise _native.Error(str(error)) from None
        arrays = []
        for value, field in zip(values, self._schema):
            try:
                arrays.append(array_of([value], field.type))
            except (ArithmeticError, TypeError, ValueError) as error:
                raise _native.Error(f"column `{field.name}` cannot hold {value!r}") from error
        return [pa.record_batch(arrays, schema=self._schema)]


class Session:
    """A catalog and its settings, in which statements run."""

    def __init__(self) -> None:
        self._native = _native.Session()
        self._inputs: weakref.WeakSet[Input] = weakref.WeakSet()
        _sessions.add(self._native)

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
        return self._input(self._native.create_input(name, columns, False))

    def create_updating_input(self, name: str, columns: str) -> Input:
        """Likewise one from which rows can be deleted too."""
        return self._input(self._native.create_input(name, columns, True))

    def register_function(self, name: str, function: Any) -> None:
        """Lets SQL call a function of `scalar`, `table` or `aggregate`, or one of PyFlink's."""
        self._native.register_function(name, as_function(function))

    def run(self, script: str) -> list[str]:
        """Runs each statement to its end, and gives the notes and warnings. Rows are dropped."""
        remarks = []
        for statement in self._native.check(script):
            native, note = self._native.execute(statement)
            if note is not None:
                remarks.append(note)
            if native is not None:
                with self._job(native) as job:
                    if not native.is_bounded:
                        raise _native.Error(
                            "a statement reads a stream, so it would never end; give it to `query`"
                        )
                    remarks += job._drain()
        return remarks

    def query(self, sql: str) -> Job:
        """Starts a query or an `INSERT`.

        An `INSERT` that ends by itself is waited for. Any other goes on until it is stopped or
        closed, or the program ends.
        """
        native = self._native.query(sql)
        job = self._job(native)
        if native.schema() is None:
            if native.is_bounded:
                job.to_arrow()
            else:
                _inserts.append((os.getpid(), job))
        return job

    def plan(self, sql: str) -> Plan:
        """The plan of a query or an `INSERT`, without running it."""
        plans = self._native.explain(sql)
        if len(plans) != 1:
            raise _native.Error("expected one query or INSERT")
        return Plan(*plans[0])

    def _input(self, native: _native.Input) -> Input:
        handle = Input(native)
        self._inputs.add(handle)
        return handle

    def _job(self, native: _native.Job) -> Job:
        _jobs.add(native)
        inputs = self._inputs
        return Job(native, lambda: any(handle._is_open for handle in inputs))
