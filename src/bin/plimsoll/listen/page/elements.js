// Makes the page's elements. A string always becomes text, so nothing that the server says is read as HTML.

export function byId(id) {
  return document.getElementById(id);
}

export function element(tag, classes, ...children) {
  const made = document.createElement(tag);
  made.className = classes;
  made.append(...children);
  return made;
}

export function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// An empty text hides the place. The same text is not set again, or a screen reader would repeat it.
export function say(place, text) {
  place.hidden = text === "";
  if (place.textContent !== text) place.textContent = text;
}

// Whether somebody has selected text in `place`, which drawing it anew would take away before it is copied.
export function pausesForSelection(place) {
  const selection = document.getSelection();
  const isSelecting = !selection.isCollapsed && selection.containsNode(place, true);
  byId("paused").hidden = !isSelecting;
  return isSelecting;
}

export function exactCount(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

const NUMBER = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export function count(number, one, many = `${one}s`) {
  const text = NUMBER.format(number);
  return `${text} ${text === "1" ? one : many}`;
}

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${Number((bytes / 1024 ** power).toPrecision(3))} ${["B", "KB", "MB", "GB", "TB"][power]}`;
}

export function sentence(text) {
  return `${text[0].toUpperCase()}${text.slice(1)}.`;
}
