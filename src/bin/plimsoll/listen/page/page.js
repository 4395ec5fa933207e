// Asks for the jobs once a second, and shows the one that the address names.

import { element } from "./elements.js";
import { drawPlan } from "./plan.js";
import { timeLine, waits } from "./time.js";

const INTERVAL = 1000;
const byId = (id) => document.getElementById(id);

// The last two answers, each with its time. Rates are the differences between them.
let earlier = null;
let latest = null;
let nextPoll = null;

function tell(trouble) {
  byId("trouble").hidden = !trouble;
  if (byId("trouble").textContent !== trouble) byId("trouble").textContent = trouble;
}

function askForPassword(trouble) {
  sessionStorage.removeItem("password");
  earlier = latest = null;
  tell(trouble);
  byId("jobs").replaceChildren();
  byId("job").hidden = true;
  byId("login").hidden = false;
  byId("password").focus();
}

async function poll() {
  clearTimeout(nextPoll);
  const password = sessionStorage.getItem("password");
  if (password === null) return askForPassword("");
  try {
    const headers = { Authorization: `Bearer ${password}` };
    const answer = await fetch("jobs", { headers, signal: AbortSignal.timeout(10 * INTERVAL) });
    if (answer.status === 401) return askForPassword("That is not the password.");
    const { jobs } = await answer.json();
    [earlier, latest] = [latest, { jobs, seconds: performance.now() / 1000 }];
    tell(jobs.length ? "" : "No job has started yet.");
  } catch {
    earlier = null;
    tell("plimsoll does not answer, so it may have ended. What is shown here is old.");
  }
  nextPoll = setTimeout(poll, INTERVAL);
  // Drawing anew would take away what somebody is about to copy.
  const isSelecting = document.getSelection().toString() !== "";
  byId("paused").hidden = !isSelecting;
  if (!isSelecting) draw();
}

// The links stay from one drawing to the next, and so keep the keyboard's focus.
function drawLinks(jobs, shown) {
  const links = byId("jobs");
  while (links.children.length > jobs.length) links.lastChild.remove();
  jobs.forEach((job, number) => {
    const link = links.children[number] ?? links.appendChild(element("a", ""));
    const isHeldBack = job.phase === "running" && job.overview.waits.some((wait) => wait.cause);
    const isWell = !isHeldBack && !["failed", "restarting"].includes(job.phase);
    link.href = `#${number + 1}`;
    link.ariaCurrent = number === shown ? "page" : null;
    link.replaceChildren(job.name, " ", element("span", isWell ? "tag" : "tag bad", isHeldBack ? "held back" : job.phase));
  });
}

function draw() {
  if (latest === null) return;
  const named = Number(location.hash.slice(1)) - 1;
  const shown = named in latest.jobs ? named : latest.jobs.length - 1;
  byId("login").hidden = true;
  byId("job").hidden = shown < 0;
  drawLinks(latest.jobs, shown);
  if (shown < 0) return;
  const { phase, overview } = latest.jobs[shown];
  const isLive = !["finished", "failed", "restarting"].includes(phase);
  const open = isLive ? overview.waits : [];
  byId("waits").replaceChildren(...waits(open));
  byId("time").replaceChildren(...timeLine(overview.tables, open));
  byId("warned").hidden = overview.warnings.length === 0;
  byId("warnings").replaceChildren(...overview.warnings.map((text) => element("pre", "alarm", text)));
  const before = isLive ? earlier?.jobs[shown]?.overview.operators : undefined;
  drawPlan(byId("plan"), overview.operators, before, latest.seconds - earlier?.seconds);
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("password", byId("password").value.trim());
  byId("password").value = "";
  poll();
});
addEventListener("hashchange", draw);
addEventListener("resize", draw);
poll();
