// Draws lines over time, with their axes, as SVG.

import { shape } from "./elements.js";

const HEIGHT = 260;
const MARGIN = { top: 10, right: 12, bottom: 26 };
// Roughly the width of a digit in a label, and the room that a label of time needs.
const DIGIT_WIDTH = 7.5;
const TIME_LABEL_WIDTH = 95;

const SECOND = 1000;
const MINUTE = 60 * SECOND;
const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;
const CLOCK_STEPS = [
  ...[1, 2, 5, 10, 15, 30].map((seconds) => seconds * SECOND),
  ...[1, 2, 5, 10, 15, 30].map((minutes) => minutes * MINUTE),
  ...[1, 2, 3, 6, 12].map((hours) => hours * HOUR),
];

// The least of 1, 2 and 5 times a power of ten that is at least `least`.
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 5, 10].find((factor) => factor * power >= least) * power;
}

function timeStep(least) {
  if (least < SECOND) return roundStep(Math.max(least, 1));
  return CLOCK_STEPS.find((step) => step >= least) ?? roundStep(Math.max(least / DAY, 1)) * DAY;
}

// The multiples of `step` from `first` times it to `last` times it.
function multiples(step, first, last) {
  return Array.from({ length: last - first + 1 }, (_, number) => (first + number) * step);
}

function timeLabel(millis, step, span) {
  const [date, time] = new Date(millis).toISOString().split("T");
  if (step >= DAY) return date;
  if (span >= DAY) return `${date.slice(-5)} ${time.slice(0, 5)}`;
  if (step >= MINUTE) return time.slice(0, 5);
  return time.slice(0, step >= SECOND ? 8 : 12);
}

export function valueLabel(value) {
  const isExtreme = Math.abs(value) >= 1e12 || (value !== 0 && Math.abs(value) < 1e-4);
  return value.toLocaleString("en", { notation: isExtreme ? "scientific" : "standard", maximumSignificantDigits: 12 });
}

// Round values that enclose all of `values`.
function valueTicks(values) {
  let low = Math.min(...values);
  let high = Math.max(...values);
  // Values that a label could not tell apart get some room around them.
  if (high - low <= Math.max(Math.abs(high) * 1e-9, 1e-300)) {
    const room = Math.max(Math.abs(high) / 10, 1);
    low -= room;
    high += room;
  }
  const step = roundStep(high / 5 - low / 5);
  return multiples(step, Math.floor(low / step), Math.ceil(high / step));
}

// A point without a neighbour becomes a dot, through the round cap of a stroke without length.
function trace(points, x, y) {
  let steps = "";
  let isDrawing = false;
  for (const { time, value } of points) {
    const isPresent = Number.isFinite(value);
    if (isPresent) steps += isDrawing ? `L${x(time)},${y(value)}` : `M${x(time)},${y(value)}h0`;
    isDrawing = isPresent;
  }
  return steps;
}

// Null if there is no point to draw.
export function plot(lines, width) {
  const points = lines.flatMap((line) => line.points).filter((point) => Number.isFinite(point.value));
  if (points.length === 0) return null;
  const ticks = valueTicks(points.map((point) => point.value));
  let earliest = Math.min(...points.map((point) => point.time));
  let latest = Math.max(...points.map((point) => point.time));
  if (earliest === latest) {
    earliest -= SECOND;
    latest += SECOND;
  }

  const left = 10 + DIGIT_WIDTH * Math.max(...ticks.map((tick) => valueLabel(tick).length));
  const right = Math.max(width - MARGIN.right, left + 1);
  const bottom = HEIGHT - MARGIN.bottom;
  const x = (time) => left + ((time - earliest) / (latest - earliest)) * (right - left);
  const y = (value) => bottom - ((value - ticks[0]) / (ticks.at(-1) - ticks[0])) * (bottom - MARGIN.top);

  const picture = shape("svg", { width: "100%", height: HEIGHT, role: "img", "aria-label": "The result over time" });
  for (const tick of ticks) {
    picture.append(shape("line", { x1: left, x2: right, y1: y(tick), y2: y(tick) }));
    picture.append(shape("text", { x: left - 8, y: y(tick) + 4, "text-anchor": "end" }, valueLabel(tick)));
  }
  const step = timeStep((latest - earliest) / Math.max(3, (right - left) / TIME_LABEL_WIDTH));
  for (const tick of multiples(step, Math.ceil(earliest / step), Math.floor(latest / step))) {
    const label = timeLabel(tick, step, latest - earliest);
    // A label at either end moves inwards, or it would be cut off.
    const half = (DIGIT_WIDTH * label.length) / 2;
    const middle = Math.max(half, Math.min(x(tick), width - half));
    picture.append(shape("line", { x1: x(tick), x2: x(tick), y1: bottom, y2: bottom + 5 }));
    picture.append(shape("text", { x: middle, y: HEIGHT - 6, "text-anchor": "middle" }, label));
  }
  lines.forEach((line, number) => {
    const last = line.points.at(-1);
    picture.append(shape("path", { class: `line-${number}`, d: trace(line.points, x, y) }));
    if (Number.isFinite(last.value)) picture.append(shape("circle", { class: `line-${number}`, cx: x(last.time), cy: y(last.value), r: 3 }));
  });
  return picture;
}
