// The view "Jobs": asks for the jobs once a second, and shows the one that the address names.

import { byId, element, pausesForSelection, say } from "./elements.js";
import { drawPlan } from "./plan.js";
import { Unauthorized, describeTrouble, request } from "./server.js";
import { timeLine, waits } from "./time.js";

const INTERVAL = 1000;

// The last two answers, each with its time. Rates are the differences between them.
let earlier = null;
let latest = null;
let isWatching = false;

// Goes on for as long as the view is shown. Describing every job is work for the server, which other views spare it.
export async function watchJobs() {
  draw();
  if (isWatching) return;
  isWatching = true;
  while (!byId("jobs-view").hidden) {
    await poll();
    if (!byId("jobs-view").hidden && !pausesForSelection(byId("jobs-view"))) draw();
    await new Promise((resolve) => setTimeout(resolve, INTERVAL));
  }
  earlier = latest = null;
  isWatching = false;
}

async function poll() {
  let trouble = "";
  try {
    const { jobs } = await request("GET", "jobs");
    [earlier, latest] = [latest, { jobs, seconds: performance.now() / 1000 }];
  } catch (error) {
    earlier = null;
    if (error instanceof Unauthorized) return;
    trouble = describeTrouble(error);
  }
  if (!byId("jobs-view").hidden) say(byId("trouble"), trouble);
}

// The jobs of `run` have no id, but they keep their places.
function idOf(job, number) {
  return job.id ?? String(number + 1);
}

// A server's job has a status, which outlasts its process. While it runs, its phase says more.
function stateOf(job) {
  if (job.status === undefined) return job.phase;
  if (job.status === "RUNNING" && job.phase === "catching up") return job.phase;
  return job.status.toLowerCase();
}

// Flink's name for an INSERT has the full name of its table, most of which is the same for all jobs.
function shortName(job) {
  return job.name.replaceAll("default_catalog.default_database.", "");
}

// The links stay from one drawing to the next, and so keep the keyboard's focus.
function drawLinks(jobs, shown) {
  const links = byId("jobs");
  while (links.children.length > jobs.length) links.lastChild.remove();
  jobs.forEach((job, number) => {
    const link = links.children[number] ?? links.appendChild(element("a", ""));
    const state = stateOf(job);
    const isHeldBack = state === "running" && job.overview?.waits.some((wait) => wait.cause);
    const isWell = !isHeldBack && !["failed", "restarting"].includes(state);
    link.href = `#jobs/${idOf(job, number)}`;
    link.ariaCurrent = job === shown ? "page" : null;
    const tag = element("span", isWell ? "tag" : "tag bad", isHeldBack ? "held back" : state);
    link.replaceChildren(element("span", "name", shortName(job)), " ", tag);
  });
}

function drawStatus(job) {
  byId("job-name").textContent = shortName(job);
  byId("job-facts").replaceChildren(`${job.status}, with the id `, element("code", "", job.id));
  const remarks = [];
  if (job.failure) remarks.push(element("pre", "alarm", job.failure));
  for (const text of job.remarks) {
    // The overview has a section of its own for warnings.
    if (!job.overview?.warnings.includes(text)) remarks.push(element("p", "note", text));
  }
  if (!job.overview) remarks.push(element("p", "faint", "It has not run since the server started, so there is no plan to show."));
  byId("job-remarks").replaceChildren(...remarks);
}

function drawOverview(job) {
  const { overview } = job;
  const isLive = ["running", "catching up"].includes(stateOf(job));
  const open = isLive ? overview.waits : [];
  byId("waits").replaceChildren(...waits(open));
  byId("time").replaceChildren(...timeLine(overview.tables, open));
  byId("warned").hidden = overview.warnings.length === 0;
  byId("warnings").replaceChildren(...overview.warnings.map((text) => element("pre", "alarm", text)));
  const id = idOf(job, latest.jobs.indexOf(job));
  const before = isLive ? findJob(earlier?.jobs ?? [], id)?.overview?.operators : undefined;
  drawPlan(byId("plan"), overview.operators, before, latest.seconds - earlier?.seconds);
}

function findJob(jobs, id) {
  return jobs.find((job, number) => idOf(job, number) === id);
}

function draw() {
  if (latest === null || byId("jobs-view").hidden) return;
  const named = location.hash.split("/")[1];
  const job = named ? findJob(latest.jobs, named) : latest.jobs.at(-1);
  drawLinks(latest.jobs, job);
  if (job) say(byId("no-job"), "");
  else say(byId("no-job"), named ? "No job has the id that the address names." : "No job has started yet.");
  byId("job").hidden = !job?.status;
  byId("overview").hidden = !job?.overview;
  if (job?.status) drawStatus(job);
  if (job?.overview) drawOverview(job);
}

addEventListener("resize", draw);
