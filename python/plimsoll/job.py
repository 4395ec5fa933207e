"""A running query."""

import html
import json
import time
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from . import _native
from .values import Row, rows_of

T = TypeVar("T")

# How often a table in a notebook is drawn, in seconds, and how many rows it shows at each end.
_FRAME = 0.2
_SHOWN_ROWS = 10


class QueryWarning(UserWarning):
    """What a job has to say, such as that rows were late, or why nothing comes out."""


class Change(NamedTuple):
    """A row that enters or leaves a result. Its `kind` is `+I`, `-U`, `+U` or `-D`."""

    kind: str
    row: Row


@dataclass(frozen=True)
class Status:
    rows_read: int
    watermark: str | None
    late_rows: int


def _changes(kinds: list[str], batch: pa.RecordBatch | None) -> list[Change]:
    return [] if batch is None else list(map(Change, kinds, rows_of(batch)))


class Job:
    """A query or an `INSERT` that runs on threads of its own, only a little ahead of its reader.

    It is an iterator of changes. Closing it, as `with` does, or Ctrl-C during a wait, ends it.
    """

    def __init__(self, native: _native.Job, has_open_inputs: Callable[[], bool]) -> None:
        self._native, self._has_open_inputs = native, has_open_inputs
        #: The columns of the result, which an `INSERT` lacks.
        self.schema: pa.Schema = native.schema() or pa.schema([])
        self._table: pa.Table | None = None
        self._waiting: deque[Change] = deque()
        # Iterating keeps no table, since that of a stream may grow for ever.
        self._is_iterated = False
        self._last_figures: str | None = None

    def to_arrow(self) -> pa.Table:
        """Runs to the end, and gives the rows that are left, in the order of any `ORDER BY`."""
        if self._table is None:
            self._check_whole()
            batches = self._wait(self._native.final_batches)
            self._table = pa.Table.from_batches(batches, self.schema)
        return self._table

    def to_pandas(self) -> Any:
        return self.to_arrow().to_pandas()

    def final_table(self) -> list[Row]:
        return rows_of(self.to_arrow())

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def step(self) -> list[Change]:
        """Gives the changes that the input so far and the clock cause, once all are out."""
        new = _changes(*self._wait(lambda: self._native.step(not self._is_iterated)))
        changes, self._waiting = [*self._waiting, *new], deque()
        return changes

    def __iter__(self) -> "Job":
        return self

    def __next__(self) -> Change:
        while not self._waiting:
            changes = self._wait(lambda: self._native.next_changes(_FRAME))
            if changes is None:
                raise StopIteration
            self._waiting.extend(_changes(*changes))
        self._is_iterated = True
        return self._waiting.popleft()

    def status(self) -> Status:
        return Status(**self._figures()["status"])

    def metrics(self) -> Any:
        """A pandas frame with a row for each operator, each after its inputs."""
        import pandas

        columns = ["operator", "rows_in", "rows_out", "seconds", "state_size", "watermark"]
        return pandas.DataFrame(self._figures()["operators"], columns=[*columns, "late_rows"])

    def stop(self) -> None:
        """Ends it once the rows that it has read are through. Read it to its end after this."""
        self._native.stop()

    def close(self) -> None:
        self._close(waits=True)

    def __enter__(self) -> "Job":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def show(self, seconds: float | None = None) -> None:
        """In Jupyter, draws the result as it changes: to its end, for so long, or until Ctrl-C."""
        from IPython.display import DisplayHandle

        handle = DisplayHandle()
        if self._table is not None:
            handle.display(self.to_pandas())
            return
        self._check_whole()
        handle.display(self._drawing(), raw=True)
        began = next_frame = time.monotonic()
        while seconds is None or time.monotonic() - began < seconds:
            if not self._wait(lambda: self._native.follow(_FRAME)):
                break
            now = time.monotonic()
            if now >= next_frame:
                handle.update(self._drawing(), raw=True)
                # A large table takes long to draw, and must leave the job most of the time.
                next_frame = now + max(_FRAME, 5 * (time.monotonic() - now))
        handle.update(self._drawing(), raw=True)

    def _ipython_display_(self) -> None:
        # While this cell runs, no other can feed an input.
        self.show(_FRAME if self._has_open_inputs() and not self._native.is_bounded else None)

    def _drawing(self) -> dict[str, str]:
        def line(tag: str, texts: Sequence[str | None]) -> str:
            escaped = ["NULL" if text is None else html.escape(text) for text in texts]
            return f"<tr>{''.join(f'<{tag}>{text}</{tag}>' for text in escaped)}</tr>"

        rows, count = self._native.table_so_far(_SHOWN_ROWS)
        lines = [line("td", row) for row in rows]
        if count > len(rows):
            lines.insert(_SHOWN_ROWS, line("td", ["..."] * len(self.schema)))
        table = f"<table>{line('th', self.schema.names)}{''.join(lines)}</table>"
        return {"text/html": f"{table}{count} rows" if count > len(rows) else table}

    def _check_whole(self) -> None:
        if self._is_iterated:
            raise _native.Error("iterating has taken some of this job's rows; run the query again")

    def _figures(self) -> Any:
        return json.loads(self._last_figures or self._native.figures())

    def _close(self, waits: bool) -> None:
        try:
            self._last_figures = self._last_figures or self._native.figures()
        finally:
            self._native.close(waits)

    def _drain(self) -> list[str]:
        """Runs to the end, drops the rows, and gives the warnings."""
        try:
            while self._native.skip(_FRAME):
                pass
        except KeyboardInterrupt:
            self._close(waits=False)
            raise
        return self._native.take_warnings()

    def _wait(self, call: Callable[[], T]) -> T:
        try:
            result = call()
        except KeyboardInterrupt:
            self._close(waits=False)
            raise
        for text in self._native.take_warnings():
            warnings.warn(text, QueryWarning, stacklevel=3)
        return result
