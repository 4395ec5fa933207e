"""Functions written in Python. The engine gives each of them whole batches, so that it takes the GIL
once for many rows, and one that is written by the row is called in a loop here."""

import functools
import io
import pickle
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from . import _native
from .values import Row, array_of, column_of, rows_in, rows_of

Body = Callable[..., Any]
Decorator = Callable[[Body], "Function"]

is_exiting = threading.Event()


def _until_exit(rows: list[Row]) -> Iterator[Row]:
    """The end of the program waits for the batch in hand, which may take a slow function long."""
    for start in range(0, len(rows), 64):
        if is_exiting.is_set():
            raise RuntimeError("the interpreter is exiting")
        yield from rows[start : start + 64]


@functools.cache
def _arrow_type(sql_type: str) -> pa.DataType:
    return _native.Session().arrow_type(sql_type).field(0).type


class Function:
    """What the decorators make. It can still be called as the function that it was."""

    kind: str

    def __init__(self, body: Any, parameters: str, result: str, on_batches: bool) -> None:
        self.body, self.parameters, self.result = body, parameters, result
        self.on_batches, self.deterministic = on_batches, True

    def non_deterministic(self) -> "Function":
        """Says that it may give another result at each call, as `RAND()` does."""
        self.deterministic = False
        return self

    def __call__(self, *arguments: Any) -> Any:
        return self.body(*arguments)


class Scalar(Function):
    kind = "scalar"

    def compute(self, columns: list[pa.Array], length: int) -> pa.Array:
        if self.on_batches:
            values = self.body(*columns)
        else:
            values = [self.body(*row) for row in _until_exit(rows_in(columns, length))]
        return column_of(values, _arrow_type(self.result))


class Table(Function):
    kind = "table"

    def compute(self, columns: list[pa.Array], length: int) -> pa.Array:
        lists = _arrow_type(f"ARRAY<ROW({self.result})>")
        if self.on_batches:
            return column_of(self.body(*columns), lists)
        is_bare = lists.value_type.num_fields == 1
        results: list[list[Any]] = []
        for arguments in _until_exit(rows_in(columns, length)):
            rows = self.body(*arguments)
            if isinstance(rows, str | bytes):
                raise TypeError(f"expected rows, not {rows!r}")
            rows = [] if rows is None else rows
            results.append([(it,) if is_bare and not isinstance(it, tuple) else it for it in rows])
        return array_of(results, lists)


class Aggregate(Function):
    """Its state is an instance of the user's class."""

    kind = "aggregate"

    @property
    def merges(self) -> bool:
        return hasattr(self.body, "merge")

    def fold(self, states: list[bytes], batch: pa.RecordBatch) -> bytes:
        state, *others = [self._restore(it) for it in states] or [self.body()]
        for other in others:
            state.merge(other)
        if not self.on_batches:
            for row in rows_of(batch):
                state.add(*row)
        elif batch.num_rows > 0:
            state.add(*batch.columns)
        saved = io.BytesIO()
        _Pickler(saved, self.body).dump(state)
        return saved.getvalue()

    def value(self, state: bytes) -> pa.Array:
        return array_of([self._restore(state).result()], _arrow_type(self.result))

    def _restore(self, saved: bytes) -> Any:
        return _Unpickler(io.BytesIO(saved), self.body).load()


def _own_class() -> None:
    """Stands for an aggregate's class in a pickle, since the decorator has taken its name."""


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, own_class: type) -> None:
        super().__init__(file)
        self._own_class = own_class

    def reducer_override(self, value: Any) -> Any:
        return (_own_class, ()) if value is self._own_class else NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, own_class: type) -> None:
        super().__init__(file)
        self._own_class = own_class

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return (lambda: self._own_class) if found is _own_class else found


def scalar(parameters: str, result: str, *, on_batches: bool = False) -> Decorator:
    """Makes a scalar function. The types are SQL's, and `parameters` is a list, or `*` for any.

    It is given the values of a row, with None for NULL. With `on_batches` it is given a pyarrow
    array for each argument, and gives an array of pyarrow, NumPy or pandas.
    """
    return lambda body: Scalar(body, parameters, result, on_batches)


def table(parameters: str, columns: str, *, on_batches: bool = False) -> Decorator:
    """Makes a table function, which gives or yields tuples, or bare values if it has one column.

    With `on_batches` it gives a list of structs for each row.
    """
    return lambda body: Table(body, parameters, columns, on_batches)


def aggregate(parameters: str, result: str, *, on_batches: bool = False) -> Decorator:
    """Makes an aggregate of a class with `add(self, ..)` and `result(self)`.

    Its instances are pickled. Without `merge(self, other)`, a group's rows are kept until its
    result is due. With `on_batches`, `add` is given a pyarrow array for each argument.
    """
    return lambda body: Aggregate(body, parameters, result, on_batches)


def as_function(function: Any, job_parameters: Mapping[str, str] | None = None) -> Function:
    if isinstance(function, Function):
        return function
    if type(function).__module__ == "pyflink.table.udf":
        from .pyflink import convert

        converted = convert(function, job_parameters or {})
        return converted if function._deterministic else converted.non_deterministic()
    raise TypeError(
        f"{function!r} has no SQL types; decorate it with plimsoll's `scalar`, `table` or "
        "`aggregate`, or with PyFlink's `udf`"
    )
