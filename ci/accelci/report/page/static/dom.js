// Making elements. A string only ever becomes a text node, so nothing that a test says can be markup.

/** `h("a.chip.red", {href}, ...children)`. The attributes may be left out, and empty children are. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(element.style, value);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value || value === 0) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5 6.25 6.25 0 0 0 0-12.5z";
const SHAPES = {
  check: `${RING}M5.3 8.2l1.9 1.9 3.5-3.9`,
  cross: `${RING}M5.8 5.8l4.4 4.4m0-4.4l-4.4 4.4`,
  alert: "M8 2l6.5 11.5h-13zM8 6.6v3m0 1.9v.1",
  wave: `${RING}M4.6 8.6c1.1-2.4 2.3-2.2 3.4-.6s2.3 1.8 3.4-.6`,
  dash: `${RING}M5.3 8h5.4`,
  question: `${RING}M6.2 6.5a1.85 1.85 0 1 1 2.7 1.6c-.6.3-.9.7-.9 1.2m0 1.9v.1`,
  stop: `${RING}M3.6 3.6l8.8 8.8`,
  clock: `${RING}M8 4.7V8l2.2 1.4`,
  plus: `${RING}M5.3 8h5.4M8 5.3v5.4`,
  chip: "M4 4h8v8H4zM6.7 6.7h2.6v2.6H6.7zM6.3 1.5V4m3.4-2.5V4M6.3 12v2.5M9.7 12v2.5M1.5 6.3H4M1.5 9.7H4m8-3.4h2.5M12 9.7h2.5",
  skip: "M3.5 3.5L9.5 8l-6 4.5zM12.5 3.5v9",
  info: `${RING}M8 7.5V11M8 5v.1`,
  search: "M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9zm3.3 7.8L14 14",
  copy: "M5.5 5.5h8v8h-8zM10.5 3V2.5h-8v8H3",
  close: "M3.5 3.5l9 9m0-9l-9 9",
  download: "M8 2v8.5M4.5 7L8 10.5 11.5 7M2.5 13.5h11",
  moon: "M13.5 9.5A5.8 5.8 0 0 1 6.5 2.5a5.8 5.8 0 1 0 7 7z",
  sun: "M8 5.2a2.8 2.8 0 1 0 0 5.6 2.8 2.8 0 0 0 0-5.6zM8 1v1.5m0 11V15M1 8h1.5m11 0H15M3 3l1.1 1.1m7.8 7.8L13 13M3 13l1.1-1.1m7.8-7.8L13 3",
};

export function icon(shape) {
  const make = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const [svg, path] = [make("svg"), make("path")];
  svg.setAttribute("viewBox", "0 0 16 16");
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", SHAPES[shape]);
  svg.append(path);
  return svg;
}

export function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (groups.has(key)) groups.get(key).push(item);
    else groups.set(key, [item]);
  }
  return groups;
}
