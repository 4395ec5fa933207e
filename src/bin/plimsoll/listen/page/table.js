// A result as a table, one page of rows at a time.

import { compare, isNumber } from "./columns.js";
import { byId, element, exactCount } from "./elements.js";

const PAGE = 25;
const LONGEST_VALUE = 20_000;

// As the place of the first row shown, it keeps to the last page as the result grows.
const LAST_PAGE = Infinity;

export class Table {
  #columns;
  #rows;
  // The place of the first row to show, and of the one that was shown. They differ if there are too few rows.
  #chosenStart;
  #shownStart = 0;
  // `{ index, direction }`, or null for the order of the result.
  #order = null;

  constructor(columns, rows, followsLatest) {
    this.#chosenStart = followsLatest ? LAST_PAGE : 0;
    this.#columns = columns;
    this.#rows = rows;
    byId("headings").replaceChildren(...columns.map((column, index) => this.#heading(column, index)));
    // Assigning a handler replaces that of the result before.
    byId("first-rows").onclick = () => this.#turnTo(0);
    byId("previous-rows").onclick = () => this.#turnTo(Math.max(0, this.#shownStart - PAGE));
    byId("next-rows").onclick = () => this.#turnTo(this.#shownStart + PAGE);
    byId("last-rows").onclick = () => this.#turnTo(LAST_PAGE);
  }

  draw() {
    const held = this.#rows.held();
    if (this.#order) {
      const { index, direction } = this.#order;
      const sign = direction === "ascending" ? 1 : -1;
      held.sort((left, right) => sign * compare(this.#columns[index], left[index], right[index]));
    }
    let start = this.#chosenStart;
    if (start >= held.length) start = Math.max(0, held.length - PAGE);
    this.#shownStart = start;
    const shown = held.slice(start, start + PAGE);
    byId("rows").replaceChildren(...shown.map((fields) => this.#row(fields)));

    const range = `${(start + 1).toLocaleString("en")} to ${(start + shown.length).toLocaleString("en")}`;
    const whole = held.length.toLocaleString("en");
    byId("shown-rows").textContent = `Rows ${range} of ${this.#rows.isPartial ? `the ${whole} held` : whole}`;
    byId("pager").hidden = shown.length === held.length;
  }

  #turnTo(start) {
    this.#chosenStart = start;
    this.draw();
  }

  #heading(column, index) {
    const button = element("button", "", column.name);
    button.title = "Sort by this column";
    button.addEventListener("click", () => this.#sortBy(index));
    return element("th", isNumber(column) ? "number" : "", button);
  }

  // Goes from ascending to descending, and then back to the order of the result.
  #sortBy(index) {
    if (this.#order?.index !== index) this.#order = { index, direction: "ascending" };
    else if (this.#order.direction === "ascending") this.#order = { index, direction: "descending" };
    else this.#order = null;
    for (const heading of byId("headings").children) {
      heading.ariaSort = heading.cellIndex === this.#order?.index ? this.#order.direction : null;
    }
    this.#turnTo(0);
  }

  #row(fields) {
    const cells = fields.map((text, index) => element("td", isNumber(this.#columns[index]) ? "number" : "", ...showValue(text)));
    return element("tr", "", ...cells);
  }
}

// What is not the value's own text stands in a tag, which no text can look like.
export function showValue(text) {
  if (text === null) return [element("span", "tag null", "NULL")];
  if (text.length <= LONGEST_VALUE) return [text];
  return [text.slice(0, LONGEST_VALUE), element("span", "tag", `and ${exactCount(text.length - LONGEST_VALUE, "more character")}`)];
}
