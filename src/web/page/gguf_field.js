// A GGUF file, or its shards. Only headers are sent, and the setting is the ids that the server gives them.

import { upload } from "./api.js";
import { button, el } from "./dom.js";
import { announceEdit, fileButton, newId } from "./fields.js";
import { bytes } from "./format.js";
import { headerLength } from "./gguf_header.js";

export function ggufField(site, name, label) {
  const status = el("small", { class: "file-status", role: "status", id: newId() });
  let chosen = { ids: "", text: "" };
  let latest = null;

  function set(ids, text) {
    chosen = { ids, text };
    status.textContent = text;
    remover.hidden = ids === "";
  }

  async function send(files) {
    latest = files;
    status.textContent = "Sending the header…";
    const ids = [];
    let sentBytes = 0;
    let text;
    try {
      for (const file of files) {
        const length = await headerLength(file, site.most_header_bytes);
        ids.push((await upload("gguf", { name: file.name }, await file.slice(0, length).arrayBuffer())).id);
        sentBytes += length;
      }
      text = `${files[0].name}${files.length > 1 ? ` and ${files.length - 1} more` : ""}; ` +
        `${bytes(sentBytes)} sent`;
    } catch (error) {
      ids.length = 0;
      text = `It was not sent: ${error.message}`;
    }
    if (latest === files) {
      set(ids.join(","), text);
      announceEdit(control);
    }
  }

  const [control, input] = fileButton(label, { name: `${name}-file`, multiple: name === "gguf" }, send);
  const remover = button("Remove", () => {
    set("", "");
    control.focus();
    announceEdit(control);
  });
  return {
    names: [name, `${name}-name`],
    control,
    box: el("div", { class: "field width-6" },
      el("div", { class: "beside" }, control, input, remover), status),
    read: () => ({ [name]: chosen.ids, [`${name}-name`]: chosen.ids && chosen.text }),
    write: (settings) => set(settings[name] ?? "", settings[`${name}-name`] ?? ""),
    options: () => (chosen.ids ? { [name]: chosen.ids.split(",") } : {}),
  };
}
