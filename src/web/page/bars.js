// Stacked bars of memory, each against a capacity.

import { el } from "./dom.js";
import { GIB, bytes, number, ticks } from "./format.js";

export const legend = (entries) =>
  el("ul", { class: "legend" }, entries.map(([kind, name]) =>
    el("li", {}, el("span", { class: `swatch ${kind}` }), name)));

const share = (value, whole) => `${(100 * value) / whole}%`;

/** `parts` are `[key, kind, name]`: where `row` has the bytes, their colour, and their name. */
export function stack(row, parts, wholeBytes, unitBytes = null) {
  return parts.filter(([key]) => row[key] > 0).map(([key, kind, name]) =>
    el("span", { class: `segment ${kind}`, title: `${name}: ${bytes(row[key])}`,
      style: { width: share(row[key], wholeBytes) } },
    unitBytes && row[key] > 0.08 * wholeBytes && el("span", {}, number(row[key] / unitBytes))));
}

/**
 * A row has the parts' bytes, a `label`, and perhaps a `capacity`. With `choice`, `{name, index, onChange}`,
 * one row is chosen as among radio buttons.
 */
export function barChart({ rows, parts, capacityName, choice }) {
  const sum = (row) => parts.reduce((total, [key]) => total + (row[key] ?? 0), 0);
  const wholeBytes = 1.02 * Math.max(1, ...rows.map((row) => Math.max(sum(row), row.capacity ?? 0)));
  const [unitBytes, unit] = wholeBytes > 2 * GIB ? [GIB, "GiB"] : [GIB / 1024, "MiB"];
  const line = (row, index) =>
    el(choice ? "label" : "div", { class: "bar-row" },
      el("span", { class: "bar-label" },
        choice && el("input", { type: "radio", name: choice.name, checked: index === choice.index,
          onchange: () => choice.onChange(index) }),
        row.label),
      el("span", { class: "bar", "aria-hidden": "true" },
        stack(row, parts, wholeBytes, unitBytes),
        row.capacity > 0 && el("span", { class: "limit", style: { left: share(row.capacity, wholeBytes) } })),
      el("span", { class: `bar-total${row.capacity > 0 && sum(row) > row.capacity ? " over" : ""}` },
        bytes(sum(row))));
  const used = parts.filter(([key]) => rows.some((row) => row[key] > 0))
    .map(([, kind, name]) => [kind, name]);
  const marks = ticks(0, wholeBytes / unitBytes, 6).map((value) =>
    el("span", { style: { left: share(value * unitBytes, wholeBytes) } }, String(value)));
  return el("div", { class: "bars" },
    legend(capacityName ? [...used, ["limit", capacityName]] : used),
    el("div", { class: "bar-rows" },
      rows.map(line),
      el("div", { class: "bar-row axis", "aria-hidden": "true" },
        el("span"), el("span", { class: "bar" }, marks), el("span", { class: "bar-total" }, unit))));
}
