import { checkField, checksField, countField, selectField, sizeField, textField } from "./fields.js";
import { Form } from "./form.js";
import {
  batchFields, degreeFields, gpuField, profilesField, settingFields, zeroField,
} from "./job_fields.js";
import { modelField } from "./model_field.js";

const recomputes = (granularity) => (settings) => settings["recompute-granularity"] === granularity;

const recomputeFields = (site) => [
  selectField("recompute-granularity", { label: "Recompute", width: 2,
    choices: [["", "none"], "selective", "full"] }),
  selectField("recompute-method", { label: "Method", width: 2, when: recomputes("full"),
    choices: ["uniform", "block"] }),
  countField("recompute-num-layers", { label: "Layers", width: 2, when: recomputes("full"), fallback: "1",
    isLinear: true }),
  checksField("recompute-modules", { label: "Modules", when: recomputes("selective"), fallback: "core_attn",
    choices: site.recompute_modules }),
];

const splitFields = () => [
  countField("decoder-first-pipeline-num-layers", { label: "First-stage layers", placeholder: "even",
    isLinear: true }),
  countField("decoder-last-pipeline-num-layers", { label: "Last-stage layers", placeholder: "even",
    isLinear: true }),
  checkField("account-for-embedding-in-pipeline-split", { label: "The embedding counts as a layer" }),
  checkField("account-for-loss-in-pipeline-split", { label: "The loss counts as a layer" }),
  textField("pipeline-model-parallel-layout", { label: "Layout string", width: 6,
    placeholder: "such as Et|(tt|)*30L", title: "E embedding, t layer, m MTP layer, L loss, | next stage" }),
];

export const memoryForm = (site) => new Form("Memory settings", [
  { title: "Job", fields: [
    modelField(site),
    gpuField(site, ["other", "Another size"]),
    sizeField("gpu-memory", { label: "GPU memory (GiB)", width: 6, when: ({ gpu }) => gpu === "other" }),
    profilesField(site),
    countField("gpus", { label: "Total GPUs", placeholder: "fewest" }),
    countField("micro-batch-size", { label: "Micro-batch", placeholder: "1" }),
    batchFields(site, "fills the pipeline"),
  ].flat() },
  { title: "Parallelism", fields: [
    ...degreeFields((name) => (name === "etp" ? "as TP" : "1")),
    checkField("no-distributed-optimizer", { label: "Distributed optimizer", isInverted: true }),
  ] },
  { title: "Recompute and overhead", fields: [
    ...recomputeFields(site),
    sizeField("overhead", { label: "Overhead on each GPU (GiB)", width: 6,
      placeholder: "4, plus kernels' buffers",
      title: "The CUDA context, NCCL, and everything else besides model state and activations" }),
  ] },
  { title: "Split of the layers", fields: splitFields() },
  { title: "More", isFolded: true, fields: [
    ...settingFields(),
    zeroField("default"),
    checkField("no-sequence-parallel", { label: "Sequence parallelism", isInverted: true }),
    checkField("use-precision-aware-optimizer", { label: "Precision-aware optimizer" }),
    ...Object.entries({ "exp-avg-dtype": "First moment", "exp-avg-sq-dtype": "Second moment" })
      .map(([name, label]) => selectField(name, { label, choices: [["", "fp32"], "bf16", "fp16", "fp8"],
        when: (settings) => Boolean(settings["use-precision-aware-optimizer"]) })),
    selectField("optimizer", { label: "Optimizer", width: 6, choices: [["", "adam"], "adam8bit", "muon"] }),
    checkField("optimizer-cpu-offload", { label: "Offload the optimizer to the host" }),
    checkField("fp8-param-gather", { label: "Keep weights in fp8 only" }),
    checkField("cross-entropy-loss-fusion", { label: "Fused loss" }),
    selectField("switches", { label: "Other switches", width: 6,
      choices: [["", "off"], ["expert", "as in a plan"]] }),
  ] },
]);
