"""Runs what PyFlink's decorators `udf`, `udtf` and `udaf` have made. PyFlink itself is not used."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from .functions import Aggregate, Body, Function, Scalar, Table


def _sql_type(flink: Any) -> str:
    if isinstance(flink, str):
        return flink
    name = type(flink).__name__.removesuffix("Type")
    match name:
        case "Char" | "VarChar":
            return "STRING"
        case "Binary" | "VarBinary":
            return "BYTES"
        case "Decimal":
            return f"DECIMAL({flink.precision}, {flink.scale})"
        case "Time" | "Timestamp":
            return f"{name.upper()}({flink.precision})"
        case "LocalZonedTimestamp":
            return f"TIMESTAMP_LTZ({flink.precision})"
        case "Array":
            return f"ARRAY<{_sql_type(flink.element_type)}>"
        case "Map":
            return f"MAP<{_sql_type(flink.key_type)}, {_sql_type(flink.value_type)}>"
        case "Row":
            return f"ROW({_columns(flink)})"
    return name.upper()


def _columns(row: Any) -> str:
    columns = [f"`{it.name.replace('`', '``')}` {_sql_type(it.data_type)}" for it in row.fields]
    return ", ".join(columns)


class _Context:
    """What `open` is given."""

    def __init__(self, job_parameters: Mapping[str, str]) -> None:
        self._job_parameters = job_parameters

    def get_job_parameter(self, key: str, default_value: str) -> str:
        return self._job_parameters.get(key, default_value)


def convert(wrapper: Any, job_parameters: Mapping[str, str]) -> Function:
    function, is_pandas = wrapper._func, wrapper._func_type == "pandas"
    if hasattr(function, "open"):
        function.open(_Context(job_parameters))
    body = getattr(function, "eval", function)
    inputs = wrapper._input_types
    parameters = "*" if inputs is None else ", ".join(map(_sql_type, inputs))
    match type(wrapper).__name__:
        case "UserDefinedScalarFunctionWrapper":

            def on_series(*arrays: pa.Array) -> Any:
                return body(*(array.to_pandas() for array in arrays))

            scalar: Body = on_series if is_pandas else body
            return Scalar(scalar, parameters, _sql_type(wrapper._result_type), is_pandas)
        case "UserDefinedTableFunctionWrapper":
            return _table(body, parameters, wrapper._result_types)
        case "UserDefinedAggregateFunctionWrapper" if not wrapper._is_table_aggregate:
            state = _whole_group(function) if is_pandas else _accumulator(function)
            result = _sql_type(wrapper._result_type or function.get_result_type())
            return Aggregate(state, parameters, result, is_pandas)
    raise TypeError(f"PyFlink's {type(wrapper).__name__} is not supported")


def _is_row(value: Any) -> bool:
    return isinstance(value, tuple) or type(value).__name__ == "Row"


def _table(body: Body, parameters: str, types: Any) -> Function:
    def rows(*values: Any) -> list[Any]:
        results = body(*values)
        if results is None:
            return []
        # It may also give one row.
        is_one = _is_row(results) or isinstance(results, str | bytes)
        if is_one or not hasattr(results, "__iter__"):
            results = [results]
        return [tuple(row) if _is_row(row) else row for row in results]

    if hasattr(types, "fields"):
        columns = _columns(types)
    elif isinstance(types, str) and types.upper().startswith("ROW<"):
        columns = types[len("ROW<") : -1]
    else:
        each = [types] if isinstance(types, str) else types
        columns = ", ".join(f"f{number} {_sql_type(it)}" for number, it in enumerate(each))
    return Table(rows, parameters, columns, False)


def _accumulator(function: Any) -> type:
    class State:
        def __init__(self) -> None:
            self.accumulator = function.create_accumulator()

        def add(self, *values: Any) -> None:
            function.accumulate(self.accumulator, *values)

        def result(self) -> Any:
            return function.get_value(self.accumulator)

    class MergingState(State):
        def merge(self, other: State) -> None:
            function.merge(self.accumulator, [other.accumulator])

    # PyFlink's base class has a `merge` that only fails.
    return State if function.merge.__module__.startswith("pyflink.") else MergingState


def _whole_group(function: Any) -> type:
    """An aggregate on pandas is given all rows of its group at once."""

    class State:
        def __init__(self) -> None:
            self.parts: list[tuple[pa.Array, ...]] = []

        def add(self, *arrays: pa.Array) -> None:
            self.parts.append(arrays)

        def merge(self, other: "State") -> None:
            self.parts += other.parts

        def result(self) -> Any:
            series = [pa.chunked_array(column).to_pandas() for column in zip(*self.parts)]
            if not series:
                return None
            if not hasattr(function, "accumulate"):
                return function(*series)
            accumulator = function.create_accumulator()
            function.accumulate(accumulator, *series)
            return function.get_value(accumulator)

    return State
