// Sends requests with the password, and tells apart the ways in which they fail.

// The server answers every request within about a second, if only to say that a result is not ready. One that takes
// this long counts as unanswered, so that the page never looks current while the server hangs.
const PATIENCE = 20_000;

// No answer has come.
export class Unreachable extends Error {}

// The password is missing or wrong.
export class Unauthorized extends Error {}

// The server has answered with an error. `start` and `end` are offsets in the UTF-8 of a statement, or null.
// `report` is the whole error as a terminal would show it.
export class Refusal extends Error {
  constructor(status, { message, start = null, end = null, advice = [], report = message }) {
    super(message);
    this.status = status;
    this.start = start;
    this.end = end;
    this.advice = advice;
    this.report = report;
  }
}

// It gets the event "unauthorized", whichever view has made the request.
export const server = new EventTarget();

// The password lasts as long as the tab. It is no cookie, which the browser would also send for other sites.
export function keepPassword(password) {
  sessionStorage.setItem("password", password);
}

// Gives the JSON of the answer. `options` are those of `fetch`, but the body is an object.
export async function request(method, path, options = {}) {
  const password = sessionStorage.getItem("password");
  const headers = { "Content-Type": "application/json" };
  if (password !== null) headers.Authorization = `Bearer ${password}`;
  let answer, text;
  try {
    const signal = AbortSignal.timeout(PATIENCE);
    answer = await fetch(path, { ...options, method, headers, signal, body: JSON.stringify(options.body) });
    text = await answer.text();
  } catch {
    throw new Unreachable();
  }
  if (answer.status === 401) {
    sessionStorage.removeItem("password");
    server.dispatchEvent(new CustomEvent("unauthorized", { detail: { hadPassword: password !== null } }));
    throw new Unauthorized();
  }
  if (!answer.ok) throw refusal(answer, text);
  return JSON.parse(text || "{}");
}

// What the catalog and the jobs say when a request has failed.
export function describeTrouble(error) {
  if (error instanceof Unreachable) return "plimsoll does not answer, so it may have ended. What is shown here is old.";
  return `plimsoll has answered with an error: ${error.message}`;
}

function refusal(answer, text) {
  try {
    const { plimsoll, errors } = JSON.parse(text);
    return new Refusal(answer.status, plimsoll ?? { message: errors[0] });
  } catch {
    // The answer is not in JSON, as that of a proxy in between.
    return new Refusal(answer.status, { message: `${answer.status} ${answer.statusText} ${text.slice(0, 500)}`.trim() });
  }
}
