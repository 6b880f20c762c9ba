// What the views have in common: results that follow a form, and an address that follows both.

import { writeAddress } from "./address.js";
import { el, fill } from "./dom.js";

/**
 * A subclass has `ask(options, signal)`, which gets an answer, and `show(answer, options)`, which returns its
 * cards and calls `say`.
 */
export class View {
  constructor({ name, title, form, defaults, delayMs }) {
    Object.assign(this, { name, title, form, defaults, delayMs, isStarted: false });
    this.verdict = el("p", { class: "verdict", role: "status", tabindex: -1 });
    this.results = el("div", { class: "results" });
    this.output = el("div", { class: "output" }, this.verdict, this.results);
    this.element = el("div", { class: "view", id: `${name}-view`, hidden: true }, form.element, this.output);
    form.element.addEventListener("input", () => this.edited());
    form.element.addEventListener("submit", (event) => {
      event.preventDefault();
      this.submitted();
    });
  }

  /** Without settings, it stays as it was left. */
  open(settings) {
    if (settings || !this.isStarted) {
      this.load(settings ?? this.defaults);
    }
    this.isStarted = true;
    this.saveAddress();
  }

  load(settings) {
    this.form.write(settings);
    this.update(0);
  }

  edited() {
    this.update(this.delayMs);
  }

  submitted() {
    this.update(0);
  }

  addressSettings() {
    return this.form.settings();
  }

  saveAddress() {
    if (!this.element.hidden) {
      writeAddress(this.name, this.addressSettings());
    }
  }

  /** `kind` is "good", "bad", "error" or "plain". */
  say(kind, headline, ...details) {
    this.verdict.dataset.kind = kind;
    fill(this.verdict, el("strong", {}, headline), " ", details);
  }

  waiting() {}

  update(delayMs) {
    clearTimeout(this.timer);
    this.request?.abort();
    this.request = new AbortController();
    this.results.setAttribute("aria-busy", "true");
    this.saveAddress();
    const { signal } = this.request;
    this.timer = setTimeout(() => this.refresh(signal), delayMs);
  }

  async refresh(signal) {
    let refusal = null;
    this.waiting();
    try {
      const options = this.form.options();
      const answer = await this.ask(options, signal);
      if (!signal.aborted) {
        fill(this.results, this.show(answer, options));
      }
    } catch (error) {
      refusal = error;
    }
    if (signal.aborted) {
      return;
    }
    this.form.explain(refusal);
    if (refusal) {
      this.say("error", "No answer:", refusal.message);
    }
    // The last answer stays in place, greyed and out of reach, so that the page does not jump as one types.
    this.results.inert = Boolean(refusal);
    this.results.classList.toggle("outdated", Boolean(refusal));
    this.results.setAttribute("aria-busy", "false");
  }
}
