// What the page knows of SQL's text: where a statement ends, and how a name is quoted.

// Quotes and comments may be open, since the text may be wrong. The server then says so.
const TOKEN = new RegExp(
  [
    /(?:--|\/\/)[^\n]*/, // A comment to the end of the line.
    /\/\*.*?(?:\*\/|$)/, // Any other comment, or a hint.
    /e'(?:[^'\\]|\\.|'')*'?/, // A string in which a backslash escapes.
    /'[^']*'?|`[^`]*`?|"[^"]*"?/, // A doubled quote reads as two tokens, which ends in the same place.
    /[\p{L}\p{N}_$]+/u,
    /:\/+/, // The slashes of `SET key = file:///folder` start no comment.
    /\S/,
  ].map((part) => part.source).join("|"),
  "gisu",
);

function* tokens(text) {
  for (const match of text.matchAll(TOKEN)) {
    const isComment = ["--", "//", "/*"].some((start) => match[0].startsWith(start));
    // An open comment is passed on, or the statements that it swallows would be left out in silence.
    const isOpen = match[0].startsWith("/*") && !match[0].slice(2).endsWith("*/");
    if (!isComment || isOpen) yield { word: match[0].toUpperCase(), start: match.index, end: match.index + match[0].length };
  }
}

// The inserts of a statement set have semicolons of their own, and so may the END of a CASE within it.
function isInOpenSet(words) {
  const isSet = /^(EXPLAIN (\w+ )*?)?(EXECUTE |BEGIN )?STATEMENT SET\b/.test(words.slice(0, 6).join(" "));
  if (!isSet) return false;
  if (words.at(-1) !== "END") return true;
  const cases = words.filter((word) => word === "CASE").length;
  const ends = words.filter((word) => word === "END").length;
  return words.at(-2) !== ";" && ends <= cases;
}

// Gives each statement's text and its offset in `script`. `isClosed` says whether a semicolon follows it.
export function split(script) {
  const statements = [];
  let words = [];
  let start = 0;
  let end = 0;
  function finish(isClosed) {
    if (words.length > 0) statements.push({ text: script.slice(start, end), start, isClosed });
    words = [];
  }
  for (const token of tokens(script)) {
    if (token.word === ";" && !isInOpenSet(words)) {
      // A hint before the semicolon belongs to the statement.
      end = token.start;
      finish(true);
    } else {
      if (words.length === 0) start = token.start;
      words.push(token.word);
    }
  }
  end = script.trimEnd().length;
  finish(false);
  return statements;
}

// Whether the statement leaves something in its session, on which the meaning of later statements depends.
export function changesSession(statement) {
  const [first, ...rest] = Array.from(tokens(statement), (token) => token.word);
  return first === "SET" || first === "USE" || (first === "CREATE" && rest.slice(0, 3).includes("TEMPORARY"));
}

// The server counts in bytes of UTF-8, and JavaScript in units of UTF-16.
export function offsetOfByte(text, byte) {
  return new TextDecoder().decode(new TextEncoder().encode(text).subarray(0, byte)).length;
}

export function quoteName(name) {
  return "`" + name.replaceAll("`", "``") + "`";
}
