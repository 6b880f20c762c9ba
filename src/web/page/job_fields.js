// The fields that the Memory and Plan views share.

import { checkField, countField, selectField, textField } from "./fields.js";
import { bytes } from "./format.js";

const DEGREES = { tp: "Tensor", pp: "Pipeline", vpp: "Virtual pipeline", cp: "Context", ep: "Expert",
  etp: "Expert tensor" };

/** `blank(name)` is what an empty field means. */
export const degreeFields = (blank) =>
  Object.entries(DEGREES).map(([name, words]) => countField(name, {
    label: name.toUpperCase(), title: `${words} parallelism`, placeholder: blank(name), width: 2,
    isLinear: name === "vpp",
  }));

/** A profile may set both, and the answer says what was taken. */
export const batchFields = (site, blankBatch) =>
  [["seq-length", "Sequence length", "up to 4096"], ["global-batch-size", "Global batch", blankBatch]]
    .map(([name, label, blank]) =>
      countField(name, { label, placeholder: site.runs.length > 0 ? "default" : blank }));

const hasImages = (settings) => Number(settings["images-per-sample"]) > 0;
const hasLora = (settings) => Boolean(settings["lora-rank"]);

export const settingFields = () => [
  selectField("dtype", { label: "Precision",
    choices: [["", "default"], "bf16", "fp16", "fp8", "nvfp4", "tf32", "fp32"] }),
  selectField("fp8-recipe", { label: "fp8 recipe", when: ({ dtype }) => dtype === "fp8",
    choices: [["", "default"], "delayed", "tensorwise", "blockwise", "mxfp8"] }),
  selectField("attention-backend", { label: "Attention", choices: [["", "default"], "fused", "unfused"] }),
  countField("mtp-num-layers", { label: "MTP layers", placeholder: "0", isLinear: true }),
  textField("routing-imbalance", { label: "Routing imbalance", placeholder: "1",
    title: "Tokens on the busiest expert-parallel rank, over the mean" }),
  countField("lora-rank", { label: "LoRA rank", placeholder: "none" }),
  textField("lora-targets", { label: "LoRA targets", placeholder: "all-linear", when: hasLora }),
  checkField("qlora", { label: "Frozen weights in 4 bits (QLoRA)", when: hasLora }),
  countField("images-per-sample", { label: "Images per sample", placeholder: "0", isLinear: true }),
  textField("image-size", { label: "Image size", placeholder: "896", when: hasImages,
    title: "Pixels, such as 448 or 1280x720" }),
  checkField("freeze-vision-tower", { label: "Freeze the vision tower", when: hasImages }),
];

export const zeroField = (blank) =>
  selectField("zero-stage", { label: "ZeRO stage",
    choices: [["", blank], ...["none", "optimizer", "gradients", "weights"]
      .map((sharded, stage) => [stage, `${stage}: ${sharded}`])] });

export const gpuChoices = (site) =>
  site.gpus.map((gpu) => [gpu.name, `${gpu.name} (${bytes(gpu.memory_bytes)})`]);

/** `other` is a pair for a last choice, which brings up other fields in place of --gpu. */
export function gpuField(site, other) {
  return selectField("gpu", {
    label: "GPU",
    width: 6,
    choices: [...(site.runs.length > 0 ? [["", "As measured"]] : []), ...gpuChoices(site), other],
    toOption: (name) => (name === other[0] ? undefined : name),
  });
}

export function profilesField(site) {
  const field = checkField("profiles", { label: `Use ${site.profiles.join(", ")}` });
  return site.profiles.length > 0 && { ...field, options: () => ({ profiles: field.control.checked }) };
}

/** "TP 2, PP 4, DP 8", of an answer or a plan. */
export const degreesText = (plan) =>
  ["tp", "pp", "vpp", "dp", "cp", "ep", "etp"]
    .filter((name) => (name === "etp" ? plan.etp !== plan.tp : plan[name] > 1 || name === "dp"))
    .map((name) => `${name.toUpperCase()} ${plan[name]}`).join(", ");
