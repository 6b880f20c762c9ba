// `planner memory`.

import { post } from "./api.js";
import { barChart, stack } from "./bars.js";
import { code, commandCard } from "./copy.js";
import { button, card, el, figures, fill, hint, notes, table } from "./dom.js";
import { bytes, count, counted, parameters, recomputeText, shellWord } from "./format.js";
import { History } from "./history.js";
import { degreesText } from "./job_fields.js";
import { memoryForm } from "./memory_form.js";
import { modelName } from "./model_field.js";
import { View } from "./view.js";

const TENSORS = [["weight_bytes", "blue", "Weights"], ["gradient_bytes", "sky", "Gradients"],
  ["optimizer_bytes", "green", "Optimizer"], ["activation_bytes", "orange", "Activations"]];
const PARTS = [...TENSORS, ["overhead_bytes", "grey", "Overhead"], ["margin_bytes", "hatched", "Slack"]];
/** Settings that are left alone for this long, by what set them, count as a try. */
const PAUSE_MS = { edit: 1500, submit: 0 };

const byteColumn = ([key, , title]) => ({ title, cell: (row) => bytes(row[key]) });
const neededBytes = (rank) => rank.total_bytes + rank.margin_bytes;
const fullestRank = (answer) => answer.ranks.find((rank) => neededBytes(rank) === answer.needed_bytes);

/** Such as "E 3+4 L", in the letters of a layout string. */
const contents = (rank) =>
  [rank.pp_rank === 0 && "E", rank.layers_per_chunk.join("+"), "m".repeat(rank.mtp_layers),
    rank.has_head && "L"].filter(Boolean).join(" ");

function rankTable(answer) {
  return table("Every rank", [
    { title: "Rank", cell: (rank) => rank.pp_rank },
    { title: "Layers", isText: true, cell: contents },
    { title: "Parameters", cell: (rank) => count(rank.dense_parameters + rank.expert_parameters) },
    ...[...PARTS.slice(0, -1), ["total_bytes", "", "Total"], PARTS[PARTS.length - 1]].map(byteColumn),
    { ...byteColumn(["headroom_bytes", "", "Headroom"]), shown: answer.fits !== null },
  ], answer.ranks);
}

function moduleDetails(rank) {
  const sum = (row) => TENSORS.reduce((total, [key]) => total + row[key], 0);
  const largest = Math.max(...rank.modules.map(sum));
  const all = { ...rank, module: "all", parameters: rank.dense_parameters + rank.expert_parameters };
  return [
    el("h2", {}, `Rank ${rank.pp_rank} by module, at peak memory`),
    table("Modules", [
      { title: "Module", isText: true, cell: (row) => row.module.replaceAll("_", " ") },
      { title: "Parameters", cell: (row) => (row.parameters > 0 ? parameters(row.parameters) : "–") },
      ...TENSORS.map(([key, , title]) => ({ title, cell: (row) => (row[key] > 0 ? bytes(row[key]) : "–") })),
      { title: "Share", isText: true,
        cell: (row) => row !== all && el("span", { class: "bar small" }, stack(row, TENSORS, largest)) },
    ], rank.modules, all),
    hint(`${counted(rank.layers, "layer")}. `,
      `Micro-batches in flight: ${rank.in_flight_per_chunk.join(" + ")}.`),
  ];
}

/** The settings after a remedy, whose words are those of a command line. */
function remedied(settings, remedy) {
  const changed = { ...settings };
  remedy.without.forEach((option) => delete changed[option.slice(2)]);
  for (const option of ` ${remedy.options.join(" ")}`.split(" --").slice(1)) {
    const [name, ...values] = option.split(" ");
    changed[name] = values.join(",") || "1";
  }
  return changed;
}

function changeText(remedy) {
  const dropped = remedy.without.length > 0 && `without ${remedy.without.join(" and ")}`;
  return [remedy.options.map(shellWord).join(" "), dropped].filter(Boolean).join(", ");
}

function tryOf(answer, settings) {
  const rank = fullestRank(answer);
  const inWords = ["model", "config", "config-name", "gpu", "gpus", "seq-length", "micro-batch-size",
    "tp", "pp", "vpp", "cp", "ep", "etp"];
  const isSwitch = /^(no|use|account|fp8|cross|profiles|qlora|optimizer-)/;
  const others = Object.entries(settings)
    .filter(([name]) => !inWords.includes(name) && !name.startsWith("recompute"))
    .map(([name, value]) => (value === "1" && isSwitch.test(name) ? name : `${name} ${value}`));
  const layout = [degreesText(answer), `micro-batch ${answer.micro_batch_size}`,
    `sequence ${answer.seq_length}`,
    answer.recompute !== "none" && `recompute ${recomputeText(answer.recompute)}`, ...others];
  const gpu = settings.gpu && settings.gpu !== "other" ? settings.gpu : "GPU";
  return {
    settings,
    model: `${modelName(answer, settings)} on ${answer.gpus} × ${gpu}`,
    layout: layout.filter(Boolean).join(", "),
    state: rank.state_bytes,
    activations: rank.activation_bytes,
    total: rank.total_bytes,
    needed: answer.needed_bytes,
    fits: answer.fits,
  };
}

export class MemoryView extends View {
  constructor(site) {
    super({
      name: "memory",
      title: "Memory",
      form: memoryForm(site),
      defaults: { model: "llama-3.1-8b", gpu: "H100-80GB", gpus: "16", "seq-length": "8192",
        tp: "2", pp: "4" },
      delayMs: 40,
      ask: (options, signal) => post("memory", { ...options, detail: true }, signal),
    });
    this.history = new History({ onAdd: () => this.update("submit"),
      onRestore: (settings) => this.load(settings) });
    this.output.append(this.history.element);
  }

  update(cause) {
    clearTimeout(this.keeper);
    this.keepAfterMs = PAUSE_MS[cause] ?? null;
    super.update(cause);
  }

  show(answer, options) {
    const settings = this.form.settings();
    if (this.keepAfterMs !== null) {
      this.keeper = setTimeout(() => this.history.add(tryOf(answer, settings)), this.keepAfterMs);
    }
    this.sayVerdict(answer);
    const imbalance = answer.survived_routing_imbalance;
    return [
      this.rankCards(answer, settings),
      notes([answer.warnings, answer.notes,
        imbalance && `It fits while no rank receives over ${imbalance} times the mean token count.`]),
      commandCard(answer, options),
    ];
  }

  sayVerdict(answer) {
    const rank = fullestRank(answer);
    const needs = `Rank ${rank.pp_rank} needs ${bytes(answer.needed_bytes)}`;
    if (answer.fits === null) {
      this.say("plain", `${needs}.`, "Give the GPU's memory to see whether that fits.");
    } else {
      this.say(answer.fits ? "good" : "bad", answer.fits ? "It fits." : "It does not fit.",
        `${needs} of ${bytes(answer.device_memory_bytes)}: ${bytes(Math.abs(rank.headroom_bytes))} `,
        answer.fits ? "to spare." : "too much.");
    }
  }

  rankCards(answer, settings) {
    const fullest = fullestRank(answer);
    const modules = el("section", { class: "card modules" }, moduleDetails(fullest));
    const capacity = answer.device_memory_bytes;
    const chart = barChart({
      rows: answer.ranks.map((rank) => ({ ...rank, capacity,
        label: [`Rank ${rank.pp_rank}`, el("small", {}, contents(rank))] })),
      parts: PARTS,
      capacityName: capacity && `Capacity, ${bytes(capacity)}`,
      choice: { name: "rank", index: fullest.pp_rank,
        onChange: (index) => fill(modules, moduleDetails(answer.ranks[index])) },
    });
    const everyRank = el("details", { open: this.showsTable, ontoggle: () => {
      this.showsTable = everyRank.open;
    } }, el("summary", {}, "As a table"), rankTable(answer));
    return [
      card("ranks", "What a GPU of each pipeline rank needs",
        figures([["Model", `${modelName(answer, settings)}, ${parameters(answer.parameters)}`],
          [counted(answer.gpus, "GPU"), degreesText(answer)],
          ["Weights + gradients + optimizer", bytes(fullest.state_bytes)],
          ["Activations", bytes(fullest.activation_bytes)],
          ["Total", bytes(fullest.total_bytes)], ["With slack", bytes(answer.needed_bytes)]]),
        chart,
        hint(`Sequence ${count(answer.seq_length)}, global batch ${count(answer.global_batch_size)}, `,
          `${answer.data_type}. The figures on top are rank ${fullest.pp_rank}'s. `,
          "Beside each rank are its layers ",
          "(E: embedding, L: loss). The allocator's slack is 5% of the tensors."),
        everyRank),
      answer.fits === false && this.remedyCard(answer.remedies, settings),
      modules,
    ];
  }

  remedyCard(remedies, settings) {
    const apply = (remedy) => button("Apply", () => {
      this.form.write(remedied(settings, remedy));
      this.update("submit");
      this.verdict.focus();
    });
    return card("remedies",
      remedies[0]?.fits ? "Any one of these changes makes it fit; the least costly come first"
        : `No single change makes it fit${remedies.length > 0 ? "; this comes closest" : ""}`,
      remedies.length > 0 && table("Changes", [
        { title: "Change", isText: true, cell: (remedy) => code(changeText(remedy)) },
        { title: "Cost", isText: true, cell: (remedy) => remedy.cost },
        { title: "Needs", cell: (remedy) => bytes(remedy.needed_bytes) },
        { title: el("span", { class: "unseen" }, "Action"), cell: apply },
      ], remedies));
  }
}
