// The plan as a graph, through which rows flow downwards.

import { count, element, shape, size } from "./elements.js";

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

// It runs down from the first of the `stops`, through those in between, and points at the last.
function edge(stops) {
  const middle = (stop) => stop.offsetLeft + stop.offsetWidth / 2;
  const steps = [`M${middle(stops[0])},${stops[0].offsetTop + stops[0].offsetHeight}`];
  stops.slice(1).forEach((stop, earlier) => {
    const [from, x, y] = [middle(stops[earlier]), middle(stop), stop.offsetTop];
    steps.push(`V${y - 30} C${from},${y - 14} ${x},${y - 24} ${x},${y - 6} V${y}`);
  });
  return shape("path", { d: `${steps.join(" ")} m-4,-6 l4,6 l4,-6` });
}

export function drawPlan(place, operators, before, seconds) {
  const boxes = operators.map((operator, number) => box(operator, before?.[number], seconds));
  const height = heights(operators);
  const layers = Array.from({ length: Math.max(...height) + 1 }, () => element("div", "layer"));
  const routes = [];
  operators.forEach((operator, number) => {
    layers[height[number]].append(boxes[number]);
    for (const input of operator.inputs) {
      // An edge gets room of its own in each layer that it crosses, or a box would hide it.
      const crossed = layers.slice(height[number] + 1, height[input]).reverse();
      const passages = crossed.map((layer) => layer.appendChild(element("div", "passage")));
      routes.push([boxes[input], ...passages, boxes[number]]);
    }
  });
  const edges = shape("svg", {});
  const scrolled = place.scrollLeft;
  place.replaceChildren(element("div", "graph", edges, ...layers.reverse()));
  place.scrollLeft = scrolled;
  edges.append(...routes.map(edge));
}
