// What the table and the chart make of a column's type. Every value arrives as text, or as null.

const NUMBERS = ["TINYINT", "SMALLINT", "INTEGER", "BIGINT", "FLOAT", "DOUBLE", "DECIMAL"];

export function isNumber(column) {
  return NUMBERS.includes(column.logicalType.type);
}

export function isTimestamp(column) {
  return column.logicalType.type.startsWith("TIMESTAMP");
}

// NaN for NULL.
export function toNumber(text) {
  return text === null ? NaN : Number(text);
}

// The text is taken as UTC and later printed as UTC, so the chart shows the same times as the table. NaN for NULL.
export function toMillis(text) {
  return text === null ? NaN : Date.parse(`${text.replace(" ", "T")}Z`);
}

// Orders two values of a column, with NULL first.
export function compare(column, left, right) {
  if (left === right) return 0;
  if (left === null) return -1;
  if (right === null) return 1;
  if (!isNumber(column)) return left < right ? -1 : 1;
  if (left === "NaN") return 1;
  if (right === "NaN") return -1;
  const difference = Number(left) - Number(right);
  if (difference !== 0 || !/^-?[\d.]+$/.test(left) || !/^-?[\d.]+$/.test(right)) return difference;
  // A BIGINT or a DECIMAL can have more digits than a JavaScript number. All of a column have the same scale.
  return Number(BigInt(left.replace(".", "")) - BigInt(right.replace(".", "")));
}
