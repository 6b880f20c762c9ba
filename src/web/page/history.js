// The configurations tried in the Memory view, kept in the browser's local storage.

import { button, el, fill, hint, table } from "./dom.js";
import { bytes } from "./format.js";

const KEY = "plumbline.memory-history.1";
const MOST_TRIES = 100;

const isTry = (entry) =>
  entry?.settings instanceof Object && ["state", "activations", "total"].every((key) => entry[key] >= 0);
const identity = (entry) => JSON.stringify(entry.settings);

export class History {
  /** A try is `{settings, model, layout, state, activations, total, needed, fits}`. */
  constructor({ onAdd, onRestore }) {
    this.onRestore = onRestore;
    this.tries = [];
    this.body = el("div");
    this.adder = button("Add to history", onAdd);
    this.clearer = button("Clear", () => this.change(() => [], this.adder));
    this.element = el("section", { class: "card history" },
      el("div", { class: "heading" }, el("h2", {}, "History"), this.adder, this.clearer), this.body);
    window.addEventListener("storage", () => this.reload());
    this.reload();
  }

  reload() {
    try {
      this.tries = JSON.parse(localStorage.getItem(KEY) ?? "[]").filter(isTry);
    } catch (error) {
      // Without storage, the tries last as long as the page.
    }
    this.draw();
  }

  change(edit, focused = null) {
    this.tries = edit(this.tries).slice(0, MOST_TRIES);
    try {
      localStorage.setItem(KEY, JSON.stringify(this.tries));
      this.isUnsaved = false;
    } catch (error) {
      this.isUnsaved = true;
    }
    this.draw();
    focused?.focus();
  }

  add(entry) {
    if (!this.tries.some((other) => identity(other) === identity(entry))) {
      this.change((tries) => [entry, ...tries]);
    }
  }

  remove(index) {
    this.change((tries) => tries.filter((_, other) => other !== index));
    const left = this.body.querySelectorAll(".delete");
    (left[Math.min(index, left.length - 1)] ?? this.adder).focus();
  }

  draw() {
    const actions = (entry, index) => el("span", { class: "actions" },
      button("Restore", () => this.onRestore(entry.settings)),
      button("Delete", () => this.remove(index), { class: "delete" }));
    const columns = [
      { title: "Configuration", isText: true,
        cell: (entry) => el("span", { class: "try" }, entry.model, el("small", {}, entry.layout)) },
      { title: "Weights + gradients + optimizer", cell: (entry) => bytes(entry.state) },
      { title: "Activations", cell: (entry) => bytes(entry.activations) },
      { title: "Total", cell: (entry) => bytes(entry.total) },
      { title: "With slack", cell: (entry) => entry.needed >= 0 && bytes(entry.needed) },
      { title: "Fits",
        cell: (entry) => ({ true: "yes", false: el("span", { class: "over" }, "no") })[entry.fits] },
      { title: el("span", { class: "unseen" }, "Actions"), cell: actions },
    ];
    this.clearer.disabled = this.tries.length === 0;
    fill(this.body,
      this.tries.length > 0 && table("History", columns, this.tries),
      hint(this.tries.length > 0
        ? "Newest first. The figures are for the fullest rank, and the total includes the overhead."
        : "Settings that you change and pause on are kept here, in this browser."),
      this.isUnsaved && hint("The browser refuses to store these, so a reload will lose them."));
  }
}
