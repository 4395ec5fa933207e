// The text area for SQL. It cannot mark its own text, so a backdrop with the same text lies behind it and holds the
// mark. The backdrop also gives the text area its height.

import { byId, element } from "./elements.js";
import { split } from "./statements.js";

const area = byId("text");

// The last line needs a character to take up room.
const FILLER = " ";

function textHasChanged() {
  clearMark();
  try {
    // This storage ends with the tab. SQL may hold passwords, which should not stay in the browser for good.
    sessionStorage.setItem("sql", area.value);
  } catch {
    // The text is too long to keep, and a reload should not bring back an older one.
    sessionStorage.removeItem("sql");
  }
}

export function text() {
  return area.value;
}

// The selection, or else everything, with its offset in the whole text.
export function chosenText() {
  const { selectionStart, selectionEnd, value } = area;
  if (selectionStart === selectionEnd) return { text: value, start: 0 };
  return { text: value.slice(selectionStart, selectionEnd), start: selectionStart };
}

export function clearMark() {
  area.ariaInvalid = null;
  byId("backdrop").textContent = area.value + FILLER;
}

export function markError(start, end) {
  area.ariaInvalid = "true";
  // The range is not selected, because the next run would then be of that range alone.
  if (area.selectionStart === area.selectionEnd) area.setSelectionRange(start, start);
  reveal(start, end, element("mark", ""));
}

// Wraps a range of the backdrop in `wrapper`, and scrolls the editor to it.
function reveal(start, end, wrapper) {
  wrapper.textContent = area.value.slice(start, end);
  byId("backdrop").replaceChildren(area.value.slice(0, start), wrapper, area.value.slice(end) + FILLER);
  byId("editor").scrollTop = wrapper.offsetTop - byId("editor").clientHeight / 2;
}

// Puts a statement after those that are there, and selects it, so that it is the one which runs next.
export function addStatement(statement) {
  let before = area.value.trimEnd();
  const last = split(before).at(-1);
  if (last && !last.isClosed) {
    const mayEndInComment = /(--|\/\/)[^\n]*$/.test(before);
    before += mayEndInComment ? "\n;" : ";";
  }
  if (before !== "") before += "\n\n";
  area.value = before + statement;
  textHasChanged();
  area.focus();
  area.setSelectionRange(before.length, area.value.length);
  reveal(before.length, area.value.length, element("span", ""));
}

area.value = sessionStorage.getItem("sql") ?? "";
area.addEventListener("input", textHasChanged);
clearMark();
