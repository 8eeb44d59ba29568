// What the user has typed or drawn for an image, and not yet saved.
// A draft holds only changes to the verdict that stands, so it never erases what another tab has added.

import { remembered } from "./remembered.js";

const among = (boxes) => (box) => boxes.some((other) => String(other) === String(box));
const without = (boxes, others) => boxes.filter((box) => !among(others)(box));

export class Drafts {
  #all = remembered("drafts", {});

  constructor(queue) {
    this.queue = queue;
  }

  get(key) {
    return this.#all.value[key];
  }

  /** Without a draft, it removes the one that there is. */
  set(key, draft) {
    const { [key]: _, ...others } = this.#all.value;
    this.#all.value = draft ? { ...others, [key]: draft } : others;
  }

  /** The kind and the boxes as the page shows them, and as Bad would save them. */
  recordOf(key) {
    const saved = this.queue.verdicts.get(key) ?? { kind: "", boxes: [] };
    const { kind = saved.kind, added = [], removed = [] } = this.get(key) ?? {};
    const [kept, unsaved] = [without(saved.boxes, removed), without(added, saved.boxes)];
    const isChanged = kind.trim() !== saved.kind || unsaved.length > 0 || kept.length < saved.boxes.length;
    return { kind, boxes: [...kept, ...unsaved], unsaved, isChanged };
  }

  /** Of the images in the queue that have unsaved changes. */
  keys() {
    const changed = Object.keys(this.#all.value).filter((key) => this.recordOf(key).isChanged);
    return changed.filter((key) => this.queue.has(key));
  }

  /** Without a kind, the saved one shows again. */
  setKind(key, kind) {
    this.set(key, { ...this.get(key), kind });
  }

  addBox(key, box) {
    const { added = [], removed = [], kind } = this.get(key) ?? {};
    this.set(key, { kind, added: [...without(added, [box]), box], removed: without(removed, [box]) });
  }

  removeBox(key, box) {
    const { added = [], removed = [], kind } = this.get(key) ?? {};
    this.set(key, { kind, added: without(added, [box]), removed: [...removed, box] });
  }
}
