// The tab's session on the server, in the protocol of Flink's SQL Gateway.

import { Refusal, request } from "./server.js";

const HEARTBEAT_INTERVAL = 30_000;

// After a page of few rows from a stream, the next request waits a little, or there would be one for every row.
const FEW_ROWS = 500;
const PAUSE = 25;

// The reasons with which a statement's signal is aborted. Both end a query. An INSERT that is only left runs on.
export const STOP = "stop";
export const LEAVE = "leave";

// The server no longer knows the session, because it has expired or the server has restarted.
export class SessionEnded extends Error {
  constructor(hadBegun) {
    super();
    // Whether the server had accepted the statement.
    this.hadBegun = hadBegun;
  }
}

// Null until the first statement, so that a tab which only watches takes none of the server's sessions.
let sessionPath = null;

// `remarks=true` asks for what Flink's protocol lacks: notes, warnings, and the place and advice of an error.
function send(method, path, options) {
  return request(method, `${path}${path.includes("?") ? "&" : "?"}remarks=true`, options);
}

// Runs one statement, and calls `receive` with each page of its result. Returns once the result has ended, or
// `signal` has ended it.
export async function execute(statement, signal, receive) {
  if (sessionPath === null) {
    const { sessionHandle } = await send("POST", "v4/sessions", { body: {} });
    sessionPath = `v4/sessions/${sessionHandle}`;
  }
  let hasBegun = false;
  try {
    // An INSERT that ends by itself is awaited, since the next statement may read what it writes.
    const body = { statement, awaitBounded: true };
    const { operationHandle } = await send("POST", `${sessionPath}/statements`, { body });
    hasBegun = true;
    await follow(`${sessionPath}/operations/${operationHandle}`, signal, receive);
  } catch (error) {
    if (await isSessionGone(error)) {
      sessionPath = null;
      throw new SessionEnded(hasBegun);
    }
    throw error;
  }
}

async function follow(operationPath, signal, receive) {
  const close = () => tryTo("DELETE", `${operationPath}/close`);
  const cancel = () => tryTo("POST", `${operationPath}/cancel`);
  const giveUp = () => (signal.reason === STOP ? cancel() : close());
  signal.addEventListener("abort", giveUp);
  if (signal.aborted) await giveUp();
  try {
    let token = "0";
    // The fetching goes on after a stop, because that is when an EXPLAIN ANALYZE of a stream gives its plan. For any
    // other statement, the next fetch is refused.
    for (;;) {
      const page = await send("GET", `${operationPath}/result/${token}?rowFormat=PLAIN_TEXT`);
      receive(page);
      if (!page.nextResultUri) return;
      token = page.nextResultUri.match(/\/result\/(\d+)/)[1];
      if (page.isBounded === false && page.results.data.length < FEW_ROWS) {
        await new Promise((resolve) => setTimeout(resolve, PAUSE));
      }
    }
  } catch (error) {
    if (!(signal.aborted && error instanceof Refusal)) throw error;
  } finally {
    signal.removeEventListener("abort", giveUp);
    close();
  }
}

// What was not found may be only the operation. A heartbeat names nothing but the session.
async function isSessionGone(error) {
  const isNotFound = (error) => error instanceof Refusal && error.status === 404;
  if (!isNotFound(error)) return false;
  try {
    await send("POST", `${sessionPath}/heartbeat`);
    return false;
  } catch (heartbeatError) {
    return isNotFound(heartbeatError);
  }
}

async function tryTo(method, path) {
  try {
    // `keepalive` lets the request outlive the tab.
    await send(method, path, { keepalive: true });
  } catch {
    // The session is gone or will expire, and the next fetch or statement finds that out.
  }
}

setInterval(() => {
  if (sessionPath !== null) tryTo("POST", `${sessionPath}/heartbeat`);
}, HEARTBEAT_INTERVAL);

// The path is kept: if the browser brings the page back, its next statement learns that the session has ended.
addEventListener("pagehide", () => {
  if (sessionPath !== null) tryTo("DELETE", sessionPath);
});
