// Turns the rows of a result into the lines of a chart: one for each key and each column of values.
//
// A line is `{ label, points }`. Its label is a list of values, and each point is `{ time, value }`. A value that is
// not finite leaves a gap.

import { toMillis, toNumber } from "./columns.js";

export const MOST_LINES = 8;
export const MOST_POINTS = 1000;

export class Lines {
  // What has been left out, which the chart must own up to.
  hasMoreLines = false;
  hasMorePoints = false;
  hasRowsWithSameKey = false;

  #byIdentity = new Map();
  #columns;
  #keys;
  #values;

  // `keys` and `values` are indices of `columns`.
  constructor(columns, keys, values) {
    this.#columns = columns;
    this.#keys = keys;
    this.#values = values;
  }

  all() {
    return [...this.#byIdentity.values()];
  }

  // Makes a point of each row, at the time that it has in the column `timeIndex`.
  plotAgainst(timeIndex, rows) {
    for (const fields of rows) {
      const time = toMillis(fields[timeIndex]);
      if (Number.isNaN(time)) continue;
      for (const index of this.#values) {
        this.#lineFor(fields, index)?.points.push({ time, value: toNumber(fields[index]) });
      }
    }
    for (const line of this.all()) line.points.sort((left, right) => left.time - right.time);
    this.#trim();
  }

  // Adds one point to each line, with the value that the rows have for it at `time`.
  sample(time, rows) {
    this.hasMoreLines = false;
    this.hasRowsWithSameKey = false;
    const present = new Map();
    for (const fields of rows) {
      for (const index of this.#values) {
        const line = this.#lineFor(fields, index);
        if (line === null) continue;
        if (present.has(line)) this.hasRowsWithSameKey = true;
        present.set(line, toNumber(fields[index]));
      }
    }
    for (const [identity, line] of this.#byIdentity) {
      line.points.push({ time, value: present.get(line) ?? NaN });
      // A key that has left the result gives its place to one that is waiting.
      if (this.hasMoreLines && !present.has(line)) this.#byIdentity.delete(identity);
    }
    this.#trim();
  }

  // Null if the line would be one too many.
  #lineFor(fields, valueIndex) {
    const key = this.#keys.map((index) => fields[index]);
    const identity = JSON.stringify([key, valueIndex]);
    if (!this.#byIdentity.has(identity)) {
      if (this.#byIdentity.size === MOST_LINES) {
        this.hasMoreLines = true;
        return null;
      }
      const label = [...key];
      if (key.length === 0 || this.#values.length > 1) label.push(this.#columns[valueIndex].name);
      this.#byIdentity.set(identity, { label, points: [] });
    }
    return this.#byIdentity.get(identity);
  }

  #trim() {
    for (const { points } of this.all()) {
      if (points.length <= MOST_POINTS) continue;
      points.splice(0, points.length - MOST_POINTS);
      this.hasMorePoints = true;
    }
  }
}
