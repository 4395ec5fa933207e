// Every partition's watermark on one line of time, and what the results wait for.

import { count, element, sentence } from "./elements.js";

export function waits(all) {
  const stuck = all.filter((wait) => wait.cause).map((wait) =>
    element("div", "alarm",
      element("strong", "", sentence(`${wait.operator} holds results until the watermark reaches ${wait.until.text}`)),
      element("p", "", "Cause: ", wait.cause),
      element("p", "", "Cure: ", wait.cure)));
  const due = all.filter((wait) => !wait.cause).map((wait) => {
    const measure = wait.is_by_clock ? "the clock" : "the watermark";
    return element("p", "", sentence(`the next result of ${wait.operator} comes when ${measure} reaches ${wait.until.text}`));
  });
  return [...stuck, ...due];
}

function gap(millis) {
  const units = [["d", 86_400_000], ["h", 3_600_000], ["min", 60_000], ["s", 1000]];
  const [unit, length] = units.find(([, length]) => millis >= 2 * length) ?? ["ms", 1];
  return `${Math.round(millis / length)} ${unit}`;
}

export function timeLine(tables, waits) {
  if (tables.length === 0) return [element("p", "faint", "This job uses no table's watermark.")];
  const awaited = waits.filter((wait) => !wait.is_by_clock).map((wait) => wait.until);
  const reached = tables.flatMap((table) => [table, ...table.partitions]).flatMap((it) => it.watermark ?? []);
  const times = [...reached, ...awaited].sort((a, b) => a.millis - b.millis);
  const [first, last] = [times[0], times.at(-1)];
  const foremost = Math.max(...reached.map((time) => time.millis));

  // The earliest time stands a little way in, so that it differs from having none.
  const share = (time) => (last.millis === first.millis ? 50 : 8 + (90 * (time.millis - first.millis)) / (last.millis - first.millis));

  function track(watermark) {
    const bar = element("div", "bar");
    bar.style.width = `${watermark ? share(watermark) : 0}%`;
    const marks = awaited.map((time) => {
      const mark = element("div", "awaited");
      mark.style.left = `${share(time)}%`;
      return mark;
    });
    return element("div", "track", ...(watermark ? [bar] : []), ...marks);
  }

  function row(classes, name, watermark, facts) {
    return element("div", `row ${classes}`, element("div", "name", ...name), track(watermark), element("div", "facts", ...facts));
  }

  function partitionRow({ name, watermark, rows, is_idle, holds_back }) {
    const tags = [];
    if (holds_back) tags.push(" ", element("span", "tag bad", "holds results back"));
    if (is_idle) tags.push(" ", element("span", "tag", "idle"));
    const behind = watermark && watermark.millis < foremost ? `, ${gap(foremost - watermark.millis)} behind` : "";
    const facts = [element("div", "", watermark?.text ?? "no watermark yet"), element("div", "faint", (rows === null ? "read by another process" : count(rows, "row")) + behind)];
    return row(holds_back ? "blamed" : is_idle ? "idle" : "", [name, ...tags], watermark, facts);
  }

  const rows = [];
  for (const { name, watermark, has_ended, partitions, partition_count } of tables) {
    rows.push(row("table", [`Table ${name}`], watermark, [watermark?.text ?? (has_ended ? "ended" : "no watermark yet")]));
    rows.push(...partitions.map(partitionRow));
    if (partition_count > partitions.length) {
      rows.push(element("p", "faint", `Not shown: ${count(partition_count - partitions.length, "partition")}, idle or further on.`));
    }
  }
  const legend = ["A bar ends at its watermark."];
  if (last && last.millis > first.millis) legend.push(`The line spans ${gap(last.millis - first.millis)}, up to ${last.text}.`);
  if (awaited.length) legend.push("A dashed mark is the watermark that the next result needs.");
  return [...rows, element("p", "faint", legend.join(" "))];
}
