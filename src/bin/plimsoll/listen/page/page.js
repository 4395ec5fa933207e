// Logs in, and shows the view that the address names.

import { loadCatalog } from "./catalog.js";
import { byId, say } from "./elements.js";
import { watchJobs } from "./jobs.js";
import { Unauthorized, describeTrouble, keepPassword, request, server } from "./server.js";
import "./sql.js";

const RETRY_INTERVAL = 1000;

// The first is shown if the address names none. There is none until the server has let the user in.
let views = [];

async function enter() {
  try {
    const { read_only } = await request("GET", "jobs");
    views = read_only ? ["jobs"] : ["sql", "catalog", "jobs"];
    // With no views to choose from, the header has room for the jobs.
    if (read_only) byId("views").after(byId("jobs"));
    byId("login").hidden = true;
    showView();
    if (!byId("sql-view").hidden) byId("text").focus();
  } catch (error) {
    if (error instanceof Unauthorized) return;
    say(byId("trouble"), describeTrouble(error));
    setTimeout(enter, RETRY_INTERVAL);
  }
}

function showView() {
  const named = location.hash.slice(1).split("/")[0];
  const shown = views.includes(named) ? named : views[0];
  for (const view of document.querySelectorAll(".view")) view.hidden = view.id !== `${shown}-view`;
  for (const link of byId("views").children) link.ariaCurrent = link.hash === `#${shown}` ? "page" : null;
  byId("views").hidden = views.length < 2;
  byId("jobs").hidden = shown !== "jobs";
  byId("paused").hidden = true;
  say(byId("trouble"), "");
  if (shown === "catalog") loadCatalog();
  if (shown === "jobs") watchJobs();
}

server.addEventListener("unauthorized", (event) => {
  views = [];
  showView();
  if (event.detail.hadPassword) say(byId("trouble"), "That is not the password.");
  byId("login").hidden = false;
  byId("password").focus();
});
byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  keepPassword(byId("password").value.trim());
  byId("password").value = "";
  enter();
});
addEventListener("hashchange", showView);
enter();
