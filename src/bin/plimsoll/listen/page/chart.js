// A result as a chart over time: which column plays which role, the legend, and what is left out.

import { isNumber, isTimestamp } from "./columns.js";
import { byId, element, exactCount } from "./elements.js";
import { Lines, MOST_LINES, MOST_POINTS } from "./lines.js";
import { plot, valueLabel } from "./plot.js";
import { showValue } from "./table.js";

const SAMPLE_INTERVAL = 500;

function possibleRoles(column) {
  if (isTimestamp(column)) return ["time", "key", "unused"];
  return isNumber(column) ? ["value", "key", "unused"] : ["key", "unused"];
}

// The server does not say which columns are a result's key, so the types and the names must tell.
function guessRoles(columns) {
  const timeIndex = columns.findIndex(isTimestamp);
  return columns.map((column, index) => {
    if (isTimestamp(column)) return index === timeIndex ? "time" : "unused";
    const isIdentifier = /(^|_)(id|key)$/i.test(column.name);
    return isNumber(column) && !isIdentifier ? "value" : "key";
  });
}

// The chart prints times as UTC, and the time of arrival should read as the user's clock does.
function wallClock() {
  const now = new Date();
  return now.getTime() - now.getTimezoneOffset() * 60_000;
}

export class Chart {
  #columns;
  #rows;
  #roles;
  // The lines against the time of arrival. Those against a column need no past: the rows have all of it.
  #sampled;
  #lastSample = -Infinity;

  constructor(columns, rows) {
    this.#columns = columns;
    this.#rows = rows;
    this.#roles = guessRoles(columns);
    this.#sampled = this.#newLines();
    byId("roles").replaceChildren(...columns.map((column, index) => this.#chooser(column, index)));
  }

  // Gives whether the chart has changed.
  sampleIfDue() {
    if (this.#roles.includes("time") || performance.now() - this.#lastSample < 0.9 * SAMPLE_INTERVAL) return false;
    this.sample();
    return true;
  }

  sample() {
    if (this.#roles.includes("time")) return;
    this.#lastSample = performance.now();
    this.#sampled.sample(wallClock(), this.#rows.held());
  }

  draw() {
    let lines = this.#sampled;
    if (this.#roles.includes("time")) {
      lines = this.#newLines();
      lines.plotAgainst(this.#roles.indexOf("time"), this.#rows.held());
    }
    const picture = plot(lines.all(), byId("plot").clientWidth);
    const excuse = this.#roles.includes("value") ? "There is no point to draw." : "A chart needs a column of numbers as its value.";
    byId("plot").replaceChildren(picture ?? element("p", "faint", excuse));
    byId("legend").replaceChildren(...lines.all().map(legendEntry));
    byId("caption").replaceChildren(...this.#caption(lines));
  }

  #newLines() {
    const having = (role) => [...this.#roles.keys()].filter((index) => this.#roles[index] === role);
    return new Lines(this.#columns, having("key"), having("value"));
  }

  #caption(lines) {
    const omissions = [];
    if (lines.hasMoreLines) omissions.push(`Only the first ${MOST_LINES} lines are drawn.`);
    if (lines.hasMorePoints) omissions.push(`A line has only its latest ${exactCount(MOST_POINTS, "point")}.`);
    if (lines.hasRowsWithSameKey) omissions.push("Several rows have the same key, and its line follows the last of them.");
    const axis = this.#roles.includes("time") ? "" : "The time is that of arrival: the result is sampled twice a second. ";
    return [axis, element("strong", "", omissions.join(" "))];
  }

  #chooser(column, index) {
    const select = element("select", "", ...possibleRoles(column).map((role) => element("option", "", role)));
    select.value = this.#roles[index];
    select.ariaLabel = `Role of ${column.name}`;
    select.addEventListener("change", () => this.#setRole(index, select.value));
    return element("label", "", element("code", "", column.name), select);
  }

  #setRole(index, role) {
    const timeIndex = this.#roles.indexOf("time");
    if (role === "time" && timeIndex >= 0) {
      this.#roles[timeIndex] = "unused";
      byId("roles").querySelectorAll("select")[timeIndex].value = "unused";
    }
    this.#roles[index] = role;
    this.#sampled = this.#newLines();
    this.sample();
    this.draw();
  }
}

function legendEntry({ label, points }, number) {
  const name = element("span", "name");
  for (const part of label) {
    if (name.hasChildNodes()) name.append(", ");
    name.append(...showValue(part));
  }
  const latest = points.at(-1).value;
  const value = Number.isNaN(latest) ? "" : valueLabel(latest);
  return element("li", `line-${number}`, name, element("span", "faint", value));
}
