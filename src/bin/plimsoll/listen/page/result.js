// The latest result, as a table or as a chart. It is drawn at a steady pace, however fast its changes come.

import { Chart } from "./chart.js";
import { byId, exactCount, pausesForSelection, say } from "./elements.js";
import { MOST_CHARACTERS, MOST_ROWS, Rows } from "./rows.js";
import { Table } from "./table.js";

const INTERVAL = 250;

let current = null;
let showsChart = false;

class Result {
  rows = new Rows();
  isRunning = true;
  isComplete = false;
  needsDrawing = true;

  constructor({ results: { columns }, isBounded, isUpdating }) {
    // In a stream that only adds rows, the news is at the end.
    this.table = new Table(columns, this.rows, !isBounded && !isUpdating);
    this.chart = new Chart(columns, this.rows);
  }

  apply(changes) {
    this.rows.apply(changes);
    if (changes.length > 0) this.needsDrawing = true;
  }

  // `isComplete` is false if the query was stopped or has failed.
  end(isComplete) {
    this.isRunning = false;
    this.isComplete = isComplete;
    this.chart.sample();
    this.draw();
  }

  draw() {
    this.needsDrawing = false;
    byId("extent").textContent = this.#extent();
    say(byId("shortfall"), this.#shortfall());
    if (showsChart) this.chart.draw();
    else this.table.draw();
  }

  #extent() {
    const { total, changes } = this.rows;
    let text = exactCount(total, "row");
    if (this.isRunning) text += " so far";
    else if (!this.isComplete) text += " when the query was cut short";
    if (changes > total) text += `, after ${exactCount(changes, "change")}`;
    return text;
  }

  #shortfall() {
    if (this.rows.isInconsistent) return "A change has taken away a row that had never come, so these rows may be wrong.";
    if (!this.rows.isPartial) return "";
    const limit = `${exactCount(MOST_ROWS, "row")} or ${exactCount(MOST_CHARACTERS, "character")}`;
    return `This is only a part of the result. The page holds at most ${limit}, and has forgotten the earliest rows.`;
  }
}

export function showResult(firstPage) {
  current = new Result(firstPage);
  byId("result").hidden = false;
  current.draw();
  return current;
}

export function clearResult() {
  current = null;
  byId("result").hidden = true;
  byId("paused").hidden = true;
}

function tick() {
  if (current === null) return;
  // The chart takes its samples also while it is not shown, so that it has a past once it is.
  if (current.isRunning && current.chart.sampleIfDue() && showsChart) current.needsDrawing = true;
  if (byId("sql-view").hidden) return;
  if (!current.needsDrawing) byId("paused").hidden = true;
  else if (!pausesForSelection(byId("result"))) current.draw();
}

function choose(chart) {
  showsChart = chart;
  byId("show-table").ariaPressed = String(!showsChart);
  byId("show-chart").ariaPressed = String(showsChart);
  byId("table").hidden = showsChart;
  byId("chart").hidden = !showsChart;
  current.draw();
}

byId("show-table").addEventListener("click", () => choose(false));
byId("show-chart").addEventListener("click", () => choose(true));
// The chart is drawn to fit its width, which is 0 while another view is shown.
new ResizeObserver(() => {
  if (current !== null && showsChart) current.needsDrawing = true;
}).observe(byId("plot"));
setInterval(tick, INTERVAL);
