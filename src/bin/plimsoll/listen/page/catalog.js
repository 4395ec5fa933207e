// The view "Catalog": every table, view and materialized table.

import { addStatement } from "./editor.js";
import { byId, element, say } from "./elements.js";
import { Unauthorized, describeTrouble, request } from "./server.js";
import { quoteName } from "./statements.js";

const KINDS = { table: "table", view: "view", materialized: "materialized table" };

let tables = [];

export async function loadCatalog() {
  try {
    ({ tables } = await request("GET", "catalog"));
    say(byId("trouble"), "");
    draw();
  } catch (error) {
    if (!(error instanceof Unauthorized)) say(byId("trouble"), describeTrouble(error));
  }
}

function draw() {
  const wanted = byId("filter").value.trim().toLowerCase();
  const found = tables.filter((table) => table.name.toLowerCase().includes(wanted));
  const sections = [];
  for (const members of Map.groupBy(found, databaseName).values()) {
    const heading = element("h2", "", `${members[0].catalog}.${members[0].database}`);
    sections.push(element("section", "", heading, element("div", "cards", ...members.map(card))));
  }
  if (tables.length === 0) sections.push(element("p", "faint", "There is no table yet. Temporary tables and views are not listed here."));
  else if (found.length === 0) sections.push(element("p", "faint", "No name has that text in it."));
  byId("tables").replaceChildren(...sections);
}

function databaseName(table) {
  return `${quoteName(table.catalog)}.${quoteName(table.database)}`;
}

function card(table) {
  const button = element("button", "", "Query");
  button.ariaLabel = `Query ${table.name}`;
  button.addEventListener("click", () => query(table));
  const title = element("h3", "", table.name, " ", element("span", "tag", KINDS[table.kind]));
  const definition = element("details", "", element("summary", "", "Definition"), element("pre", "", table.definition));
  return element("article", "card", element("div", "title", title, button), columns(table), definition);
}

function columns(table) {
  if (table.columns.length === 0) return element("p", "faint", "Its columns are unknown while a table that it reads is missing.");
  const rows = table.columns.map(({ name, type, nullable }) => {
    const heading = element("th", "", element("code", "", name));
    heading.scope = "row";
    if (table.primary_key.includes(name)) heading.append(" ", element("span", "tag live", "key"));
    return element("tr", "", heading, element("td", "faint", element("code", "", nullable ? type : `${type} NOT NULL`)));
  });
  return element("table", "", element("tbody", "", ...rows));
}

// The name is given in full, because the session may be using another database.
function query(table) {
  // The editor can take the focus only once it is shown.
  addEventListener("hashchange", () => addStatement(`SELECT * FROM ${databaseName(table)}.${quoteName(table.name)};`), { once: true });
  location.hash = "#sql";
}

byId("filter").addEventListener("input", draw);
byId("refresh").addEventListener("click", loadCatalog);
