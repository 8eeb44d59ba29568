// Below the picture: the verdict that stands, its kind and its boxes, and what of them is not saved.

import { $, button, element, fill, tell } from "./dom.js";
import { capitalised, saying, wordsFor } from "./words.js";

export class Form {
  key = null; // of the item that it is for
  #drawn = {};

  /** `onEdit` follows each change of the draft. `onKind` judges the item bad, with that kind. */
  constructor(queue, drafts, { onEdit, onKind }) {
    Object.assign(this, { queue, drafts, onEdit, onKind });
    $("#kind").oninput = () => this.#edit(() => drafts.setKind(this.key, $("#kind").value));
    $("#discard").onclick = () => this.#edit(() => drafts.set(this.key, null));
  }

  #edit(change) {
    if (this.key) change();
    this.onEdit();
  }

  addBox(box) {
    this.#edit(() => this.drafts.addBox(this.key, box));
  }

  /** The last one, unless another is given. */
  removeBox(box = this.drafts.recordOf(this.key).boxes.at(-1)) {
    if (box) this.#edit(() => this.drafts.removeBox(this.key, box));
  }

  forgetTyping() {
    this.#edit(() => this.drafts.setKind(this.key, undefined));
    $("#kind").blur();
  }

  draw(key) {
    this.key = key;
    const verdict = this.queue.verdicts.get(key);
    const { kind, boxes, isChanged } = this.drafts.recordOf(key);
    const said = verdict && (verdict.label === "skip" ? "Skipped" : `You said ${saying(verdict)}`);
    fill($("#standing"), said ? element(`span.badge.${verdict.label}`, {}, said) : null);
    $("#unsaved").hidden = !isChanged;
    if ($("#kind").value !== kind) $("#kind").value = kind;
    const remover = (box, at) => button(`Remove box${boxes.length > 1 ? ` ${at + 1}` : ""}`, () => this.removeBox(box));
    this.#fillIfNew("#boxes", boxes, remover);
    const words = wordsFor(this.queue.current);
    this.#name(words);
    const chip = ({ kind, number }) => {
      const properties = { title: `${capitalised(words.bad)}: ${kind}`, onclick: () => this.onKind(kind) };
      return element("button", properties, number ? [element("kbd", {}, `${number}`), " "] : null, kind);
    };
    this.#fillIfNew("#kinds", this.queue.kinds().map((one) => ({ ...one, label: words.bad })), chip);
  }

  #name(words) {
    for (const label of ["good", "bad"]) {
      tell($(`#${label} span`), capitalised(words[label]));
      tell($(`#${label} kbd`), words.keys[label]);
    }
    tell($("#saver"), capitalised(words.bad));
    Object.assign($("#kind"), { placeholder: `${words.kind} (K)`, ariaLabel: `${words.kind}, optional` });
  }

  /** A button that is replaced while a finger is on it loses the tap. */
  #fillIfNew(selector, values, make) {
    if (this.#drawn[selector] === JSON.stringify(values)) return;
    this.#drawn[selector] = JSON.stringify(values);
    fill($(selector), values.map(make));
  }
}
