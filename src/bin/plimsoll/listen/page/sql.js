// The view "SQL": runs the editor's statements one after another, and says what has become of each.

import * as editor from "./editor.js";
import { byId, element, exactCount, say } from "./elements.js";
import { clearResult, showResult } from "./result.js";
import { Refusal, Unauthorized, Unreachable } from "./server.js";
import { LEAVE, STOP, SessionEnded, execute } from "./session.js";
import { changesSession, offsetOfByte, split } from "./statements.js";

const MOST_REMARKS = 10;
const LONGEST_SUMMARY = 200;

const SESSION_ENDED = "The session has expired, or the server has restarted.";

// A run begins only once the one before has stopped, since they share the session and the view.
let latestRun = Promise.resolve();
let stopper = new AbortController();

// Whether the session has settings, a database in use or temporary objects, which a new one would lack.
let sessionHasState = false;

function countLineBreaks(text) {
  return text.split("\n").length - 1;
}

// Each has its text, its offset in the editor, and the number of lines above it.
function chosenStatements(script) {
  const chosen = editor.chosenText();
  const statements = [];
  let previous = { start: 0, linesBefore: 0 };
  for (const { text, start: offset } of split(chosen.text)) {
    const start = chosen.start + offset;
    previous = { text, start, linesBefore: previous.linesBefore + countLineBreaks(script.slice(previous.start, start)) };
    statements.push(previous);
  }
  return statements;
}

function run() {
  const script = editor.text();
  const statements = chosenStatements(script);
  stopper.abort(LEAVE);
  stopper = new AbortController();
  const { signal } = stopper;
  latestRun = latestRun.then(() => runAll(script, statements, signal));
}

async function runAll(script, statements, signal) {
  editor.clearMark();
  clearResult();
  byId("error").hidden = true;
  byId("remarks").replaceChildren();
  say(byId("notice"), statements.length === 0 ? "There is no statement to run." : "");
  const entries = statements.map(progressEntry);
  byId("progress").replaceChildren(...entries);

  byId("stop").disabled = false;
  let hasFailed = false;
  for (const [number, statement] of statements.entries()) {
    const entry = entries[number];
    if (hasFailed || signal.aborted) {
      setOutcome(entry, "not run");
      continue;
    }
    setOutcome(entry, "running", "live");
    byId("progress").scrollTop = entry.offsetTop - byId("progress").clientHeight / 2;
    try {
      // With this padding, the lines that the server's remarks name are those of the editor.
      await runRenewingSession("\n".repeat(statement.linesBefore) + statement.text, entry, signal);
    } catch (error) {
      hasFailed = true;
      setOutcome(entry, "failed", "bad");
      showError(error, script, statement);
      if (error instanceof SessionEnded) sessionHasState = false;
    }
  }
  // A button that is disabled would drop the keyboard's focus.
  if (document.activeElement === byId("stop")) byId("run").focus();
  byId("stop").disabled = true;
}

async function runOne(text, entry, signal) {
  let result = null;
  function receive(page) {
    if (page.resultType === "NOT_READY") return;
    for (const remark of page.remarks) {
      // The note of a statement without a result is a few words, such as how many rows it has written.
      if (page.resultKind === "SUCCESS" && remark.level === "note") entry.append(element("span", "said", remark.text));
      else showRemark(remark);
    }
    if (page.jobID && !page.isQueryResult) {
      if (page.resultType === "EOS") entry.append(linkToJob(page.jobID));
    } else if (page.resultKind === "SUCCESS_WITH_CONTENT") {
      result ??= showResult(page);
      result.apply(page.results.data);
    }
  }

  let hasFinished = false;
  try {
    await execute(text, signal, receive);
    hasFinished = !signal.aborted;
  } finally {
    result?.end(hasFinished);
  }
  sessionHasState ||= changesSession(text);
  if (!hasFinished) setOutcome(entry, "stopped");
  else setOutcome(entry, result ? exactCount(result.rows.total, "row") : "done");
}

// Sends the statement again in a new session, but only if it has not begun, and means the same there.
async function runRenewingSession(text, entry, signal) {
  try {
    await runOne(text, entry, signal);
  } catch (error) {
    const canRepeat = error instanceof SessionEnded && !error.hadBegun && !sessionHasState;
    if (!canRepeat) throw error;
    say(byId("notice"), `${SESSION_ENDED} A new session has been opened.`);
    await runOne(text, entry, signal);
  }
}

function linkToJob(id) {
  const link = element("a", "said", "Show the job");
  link.href = `#jobs/${id}`;
  return link;
}

function progressEntry({ text }) {
  const summary = text.slice(0, LONGEST_SUMMARY).replace(/\s+/g, " ");
  return element("li", "", element("span", "tag", "waiting"), element("code", "faint", summary));
}

function setOutcome(entry, outcome, classes = "") {
  entry.firstChild.replaceWith(element("span", `tag ${classes}`, outcome));
}

// A remark has its time beside it, because what it says may have passed since.
function showRemark({ level, text }) {
  const heading = `${level === "warning" ? "Warning" : "Note"} at ${new Date().toLocaleTimeString("en-GB")}: `;
  const remarks = byId("remarks");
  remarks.append(element("p", level === "warning" ? "alarm" : "note", element("strong", "", heading), text));
  if (remarks.children.length > MOST_REMARKS) remarks.firstChild.remove();
  remarks.scrollTop = remarks.scrollHeight;
}

function showError(error, script, statement) {
  const [message, ...details] = error instanceof Refusal ? explainRefusal(error, script, statement) : explainOutage(error);
  const paragraphs = details.map((detail) => (typeof detail === "string" ? element("p", "", detail) : detail));
  byId("error").replaceChildren(element("strong", "", message), ...paragraphs);
  byId("error").hidden = false;
}

// Also marks the error in the editor.
function explainRefusal(error, script, statement) {
  let start = statement.start;
  let end = statement.start + statement.text.length;
  const details = [];
  if (error.start === null) {
    // The place may be outside the statement, as in the text of a view. The rest of the report then quotes it.
    const rest = error.report.replace(error.message, "").replace(/^\n/, "");
    if (rest !== "") details.push(element("pre", "", rest));
  } else {
    // In the padding, one byte is one line break.
    start = statement.start + offsetOfByte(statement.text, error.start - statement.linesBefore);
    end = statement.start + offsetOfByte(statement.text, error.end - statement.linesBefore);
    for (const [, note] of error.report.matchAll(/^ *= note: (.*)/gm)) details.push(`Note: ${note}`);
    for (const advice of error.advice) details.push(`Help: ${advice}`);
  }
  // The offsets mean nothing in a text that has been edited since.
  if (editor.text() === script) editor.markError(start, end);
  return [`Line ${countLineBreaks(script.slice(0, start)) + 1}: ${error.message}`, ...details];
}

function explainOutage(error) {
  if (error instanceof SessionEnded) {
    const loss = sessionHasState ? ["Its settings, its USE and its temporary objects are gone."] : [];
    return [SESSION_ENDED, ...loss, "Run again to go on in a new session."];
  }
  if (error instanceof Unreachable) {
    return ["plimsoll does not answer, so it may have ended.", "Any result below is old, and the statement may or may not have taken effect."];
  }
  if (error instanceof Unauthorized) return ["The server has asked for the password again.", "Run again to go on."];
  return [`The page has met an internal error: ${error.message}`];
}

byId("run").addEventListener("click", run);
byId("stop").addEventListener("click", () => stopper.abort(STOP));
byId("sql-view").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    if (!event.repeat) run();
  }
});
