// The plan as a graph, through which rows flow downwards.

import { count, element, size } from "./elements.js";

const SVG = "http://www.w3.org/2000/svg";

// `before` is the same operator, `seconds` earlier. Its counts begin again when its job does.
function box(operator, before, seconds) {
  const facts = [count(operator.rows_out, "row")];
  if (before?.title === operator.title && before.rows_out <= operator.rows_out) {
    facts[0] += `, ${count(Math.round((operator.rows_out - before.rows_out) / seconds), "a second", "a second")}`;
    const cores = (operator.busy_seconds - before.busy_seconds) / seconds;
    if (cores >= 0.01) facts.push(`${Math.round(100 * cores)}% of a core`);
  }
  if (operator.state_entries > 0) {
    const state = [count(operator.state_entries, "entry", "entries")];
    if (operator.memory_bytes > 0) state.push(size(operator.memory_bytes));
    if (operator.disk_bytes > 0) state.push(`${size(operator.disk_bytes)} on disk`);
    facts.push(`State: ${state.join(", ")}`);
  }
  if (operator.watermark) facts.push(`Watermark: ${operator.watermark.text}`);
  facts.push(...operator.writes.map((table) => `Writes to ${table}`));
  const details = element("code", "faint", operator.title.replace(operator.name, "").trim());
  details.title = operator.title;
  const made = element("div", "operator", element("strong", "", operator.name), details);
  made.append(...facts.map((fact) => element("div", "", fact)));
  if (operator.late_rows > 0) made.append(element("span", "tag bad", count(operator.late_rows, "late row")));
  return made;
}

// For each operator, the most steps from it to a result. Each comes after its inputs.
function heights(operators) {
  const found = operators.map(() => 0);
  for (let number = operators.length - 1; number >= 0; number--) {
    for (const input of operators[number].inputs) found[input] = Math.max(found[input], found[number] + 1);
  }
  return found;
}

function edge(from, to) {
  const [x1, y1] = [from.offsetLeft + from.offsetWidth / 2, from.offsetTop + from.offsetHeight];
  const [x2, y2] = [to.offsetLeft + to.offsetWidth / 2, to.offsetTop];
  const path = document.createElementNS(SVG, "path");
  path.setAttribute("d", `M${x1},${y1} V${y2 - 30} C${x1},${y2 - 14} ${x2},${y2 - 24} ${x2},${y2 - 6} V${y2} m-4,-6 l4,6 l4,-6`);
  return path;
}

export function drawPlan(place, operators, before, seconds) {
  const boxes = operators.map((operator, number) => box(operator, before?.[number], seconds));
  const height = heights(operators);
  const layers = Array.from({ length: Math.max(...height) + 1 }, () => element("div", "layer"));
  boxes.forEach((made, number) => layers[height[number]].append(made));
  const edges = document.createElementNS(SVG, "svg");
  const scrolled = place.scrollLeft;
  place.replaceChildren(element("div", "graph", edges, ...layers.reverse()));
  place.scrollLeft = scrolled;
  operators.forEach((operator, number) => edges.append(...operator.inputs.map((input) => edge(boxes[input], boxes[number]))));
}
