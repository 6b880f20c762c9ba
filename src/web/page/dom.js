// Every node of the page is made here, from attributes and text, so no string is ever read as markup.

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") {
      Object.assign(node.style, value);
    } else if (name.startsWith("on")) {
      node.addEventListener(name.slice(2), value);
    } else if (value !== false && value !== undefined && value !== null) {
      node.setAttribute(name, value === true ? "" : value);
    }
  }
  return fill(node, children);
}

/** Children may be nested in arrays; those that are false, null or empty are left out. */
export function fill(node, ...children) {
  node.replaceChildren(...present(children));
  return node;
}

export const el = (tag, attributes = {}, ...children) =>
  build(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const button = (text, onclick, attributes = {}) =>
  el("button", { type: "button", onclick, ...attributes }, text);

export const card = (name, title, ...children) =>
  el("section", { class: `card ${name}` }, el("h2", {}, title), children);

export const hint = (...children) => el("p", { class: "hint" }, children);

/** Calls `draw(width)` for the contents, at first and whenever the width changes. */
export function responsive(name, draw) {
  const box = el("div", { class: name });
  let width = 0;
  new ResizeObserver(() => {
    if (box.clientWidth > 0 && box.clientWidth !== width) {
      width = box.clientWidth;
      requestAnimationFrame(() => fill(box, draw(width)));
    }
  }).observe(box);
  return box;
}

/** A column is `{title, cell(row, index), isText, shown}`; `last` is a row for the foot. */
export function table(label, columns, rows, last = null) {
  const shown = columns.filter((column) => column.shown !== false);
  const align = (column) => ({ class: column.isText ? "text" : null });
  const line = (row, index) =>
    el("tr", {}, shown.map((column) => el("td", align(column), column.cell(row, index))));
  const heads = shown.map((column) => el("th", { scope: "col", ...align(column) }, column.title));
  return el("div", { class: "table", role: "region", "aria-label": label, tabindex: 0 },
    el("table", {},
      el("thead", {}, el("tr", {}, heads)),
      el("tbody", {}, rows.map(line)),
      last && el("tfoot", {}, line(last))));
}

/** `figures` are pairs of a name and a value. */
export const figures = (pairs) =>
  el("dl", { class: "figures" },
    present(pairs.map((pair) => pair && el("div", {}, el("dt", {}, pair[0]), el("dd", {}, pair[1])))));

export function notes(lines) {
  const items = present(lines).map((line) => el("li", {}, line));
  return items.length > 0 && card("notes", "Assumptions and notes", el("ul", {}, items));
}
