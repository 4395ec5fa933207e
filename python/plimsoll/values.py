"""Python's values as Arrow's, and back. pyarrow alone would cut 1.7 to 1, and drop a field."""

import decimal
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

Row = tuple[Any, ...]

# It has room for any DECIMAL, and rounds as CAST does.
_DECIMALS = decimal.Context(prec=80, rounding=decimal.ROUND_HALF_UP)


def rows_of(batch: pa.RecordBatch | pa.Table) -> list[Row]:
    return rows_in(batch.columns, batch.num_rows)


def rows_in(columns: list[pa.Array], length: int) -> list[Row]:
    if not columns:
        return [()] * length
    return list(zip(*(_values_of(column) for column in columns)))


def _values_of(column: pa.Array) -> Any:
    # That option is slow, so only what may hold a map gets it.
    if pa.types.is_nested(column.type):
        return column.to_pylist(maps_as_pydicts="strict")
    return column.to_pylist()


def array_of(values: list[Any], arrow_type: pa.DataType) -> pa.Array:
    return pa.array([_fit(value, arrow_type) for value in values], arrow_type)


def _fit(value: Any, arrow_type: pa.DataType) -> Any:
    kind = type(value)
    if value is None or kind.__name__ in ("NAType", "NaTType"):
        return None
    if kind in (int, str, bool) and type(arrow_type) is pa.DataType:
        return value
    if pa.types.is_integer(arrow_type):
        if value != int(value):
            raise ValueError(f"{value!r} is no whole number")
        return int(value)
    if pa.types.is_decimal(arrow_type):
        unit = decimal.Decimal(1).scaleb(-arrow_type.scale)
        return _DECIMALS.quantize(decimal.Decimal(str(value)), unit)
    if pa.types.is_map(arrow_type):
        keys, items = arrow_type.key_type, arrow_type.item_type
        return [(_fit(key, keys), _fit(item, items)) for key, item in dict(value).items()]
    if pa.types.is_nested(arrow_type) and isinstance(value, str | bytes):
        raise TypeError(f"expected several values, not {value!r}")
    if pa.types.is_struct(arrow_type):
        parts = fields_of(value, arrow_type.names)
        return tuple(_fit(part, field.type) for part, field in zip(parts, arrow_type))
    if pa.types.is_nested(arrow_type):
        return [_fit(element, arrow_type.value_type) for element in value]
    return value


def fields_of(row: Any, names: list[str]) -> Row:
    """A dict has them by name, and anything else in order."""
    if isinstance(row, Mapping):
        if row.keys() == set(names):
            return tuple(row[name] for name in names)
    elif len(row) == len(names):
        return tuple(row)
    raise ValueError(f"expected a value for each of {', '.join(names)}, not {row!r}")


def column_of(values: Any, arrow_type: pa.DataType) -> pa.Array:
    """Of what a function on batches gives. The engine checks that it fits its SQL type."""
    if isinstance(values, list):
        return array_of(values, arrow_type)
    if hasattr(values, "columns"):
        # A frame, for a ROW.
        values = pa.table(values).select(range(len(values.columns))).to_struct_array()
    elif not isinstance(values, pa.Array | pa.ChunkedArray):
        values = pa.array(values)
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if pa.types.is_integer(arrow_type) and pa.types.is_floating(values.type):
        # In NumPy and pandas, integers with a NULL among them are floats.
        numbers = values.to_numpy(zero_copy_only=False)
        return pa.array(numbers, from_pandas=True).cast(arrow_type)
    return values
