// Makes the page's elements. A string always becomes text, so nothing that a job says is read as HTML.

export function element(tag, classes, ...children) {
  const made = document.createElement(tag);
  made.className = classes;
  made.append(...children);
  return made;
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
