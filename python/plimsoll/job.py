"""A running query."""

import html
import json
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from . import _native

Row = tuple[Any, ...]

# How often a table in a notebook is drawn, in seconds, and how many of its rows.
_FRAME = 0.2
_SHOWN_ROWS = 20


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


def _rows(batch: pa.RecordBatch | pa.Table) -> list[Row]:
    return list(zip(*(column.to_pylist() for column in batch.columns)))


def _changes(kinds: list[str], batch: pa.RecordBatch | None) -> list[Change]:
    return [] if batch is None else list(map(Change, kinds, _rows(batch)))


class Job:
    """A query or an `INSERT` that runs on threads of its own, only a little ahead of its reader.

    It is an iterator of changes. Closing it, as `with` does, or Ctrl-C during a wait, ends it.
    """

    def __init__(self, native: _native.Job) -> None:
        self._native = native
        #: The columns of the result, which an `INSERT` lacks.
        self.schema: pa.Schema = native.schema() or pa.schema([])
        self._table: pa.Table | None = None
        self._waiting: Iterator[Change] = iter([])

    def to_arrow(self) -> pa.Table:
        """Runs to the end, and gives the rows that are left, in the order of any `ORDER BY`."""
        if self._table is None:
            batches = self._wait(self._native.final_batches)
            self._table = pa.Table.from_batches(batches, self.schema)
        return self._table

    def to_pandas(self) -> Any:
        return self.to_arrow().to_pandas()

    def final_table(self) -> list[Row]:
        return _rows(self.to_arrow())

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def step(self) -> list[Change]:
        """Gives the changes that the input so far and the clock cause, once all are out."""
        return _changes(*self._wait(self._native.step))

    def __iter__(self) -> "Job":
        return self

    def __next__(self) -> Change:
        while (change := next(self._waiting, None)) is None:
            changes = self._next_changes()
            if changes is None:
                raise StopIteration
            self._waiting = iter(changes)
        return change

    def status(self) -> Status:
        return Status(**json.loads(self._native.figures())["status"])

    def metrics(self) -> Any:
        """A pandas frame with a row for each operator, each after its inputs."""
        import pandas

        columns = ["operator", "rows_in", "rows_out", "seconds", "state_size", "watermark"]
        operators = json.loads(self._native.figures())["operators"]
        return pandas.DataFrame(operators, columns=[*columns, "late_rows"])

    def stop(self) -> None:
        """Ends it once the rows that it has read are through. Read it to its end after this."""
        self._native.stop()

    def close(self) -> None:
        self._native.close()

    def __enter__(self) -> "Job":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def show(self, seconds: float | None = None) -> None:
        """In Jupyter, draws the result as it changes: to its end, for so long, or until Ctrl-C."""
        from IPython.display import DisplayHandle

        table: Counter[tuple[str, ...]] = Counter()
        handle, began = DisplayHandle(), time.monotonic()
        handle.display({"text/html": self._html(table)}, raw=True)
        drawn_at = began
        try:
            while seconds is None or time.monotonic() - began < seconds:
                changes = self._next_changes()
                if changes is None:
                    break
                for kind, row in changes:
                    texts = tuple("NULL" if value is None else str(value) for value in row)
                    table[texts] += 1 if kind.startswith("+") else -1
                    if table[texts] == 0:
                        del table[texts]
                if time.monotonic() - drawn_at > _FRAME:
                    handle.update({"text/html": self._html(table)}, raw=True)
                    drawn_at = time.monotonic()
        finally:
            handle.update({"text/html": self._html(table)}, raw=True)

    def _ipython_display_(self) -> None:
        self.show()

    def _html(self, table: Counter[tuple[str, ...]]) -> str:
        def line(tag: str, texts: Any) -> str:
            return f"<tr>{''.join(f'<{tag}>{html.escape(it)}</{tag}>' for it in texts)}</tr>"

        latest: list[tuple[str, ...]] = []
        for row, count in reversed(table.items()):
            if len(latest) >= _SHOWN_ROWS:
                break
            latest += [row] * min(count, _SHOWN_ROWS - len(latest))
        rows = "".join(line("td", row) for row in sorted(latest))
        total = sum(table.values())
        note = f"The latest {len(latest)} of {total} rows" if total > len(latest) else ""
        return f"<table>{line('th', self.schema.names)}{rows}</table>{note}"

    def _next_changes(self) -> list[Change] | None:
        changes = self._wait(lambda: self._native.next_changes(_FRAME))
        return None if changes is None else _changes(*changes)

    def _wait(self, call: Any) -> Any:
        try:
            result = call()
        except KeyboardInterrupt:
            self.close()
            raise
        for text in self._native.take_warnings():
            warnings.warn(text, QueryWarning, stacklevel=3)
        return result
