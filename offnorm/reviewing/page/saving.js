// Giving verdicts and taking them back. A change is sent until it is answered, and the server counts it once.

import { call } from "./api.js";
import { $, tell } from "./dom.js";
import { remembered } from "./remembered.js";
import { labelOf } from "./words.js";

const UNDOABLE = 1000;

export class Saving {
  #given = remembered("undoable", []); // this tab's verdicts
  #pending = remembered("pending", null); // the change that has had no answer

  constructor(queue, drafts) {
    Object.assign(this, { queue, drafts });
    this.#tell();
  }

  get pending() {
    return this.#pending.value;
  }

  get last() {
    return this.#given.value.at(-1);
  }

  /** `said` has the key, the label, the kind, the boxes, and the id of the verdict that it `replaces`. */
  judge({ name, slide }, said) {
    return this.#begin({ name, slide, said: { ...said, request: crypto.randomUUID() }, draft: this.drafts.get(said.key) });
  }

  /** So that it can be undone, which leads to the item `from`. */
  remember({ id, key }, { name, slide, from, draft }) {
    this.#given.value = [...this.#given.value, { id, key, name, slide, from, draft }].slice(-UNDOABLE);
  }

  undo() {
    return this.#begin({ name: this.last.name, undoes: this.last });
  }

  #begin(change) {
    if (this.pending) throw new Error("Your last change has had no answer yet. Wait for the review, and try again.");
    this.#pending.value = change;
    return this.send();
  }

  /** Gives the pending change with its `verdict`, or nothing while there is no answer. A refusal is thrown. */
  async send({ isScoring = false } = {}) {
    const change = this.pending;
    try {
      const verdict = await (change.undoes ? this.#sendUndo(change) : this.#sendVerdict(change));
      this.#pending.value = null;
      return { ...change, verdict };
    } catch (error) {
      // After a restart, the image may not be in the queue yet.
      if (error.status === 0 || (error.status === 404 && isScoring)) return null;
      this.#pending.value = null;
      if (change.undoes && error.status === 409) this.#given.value = this.#given.value.slice(0, -1);
      throw error;
    } finally {
      this.#tell();
    }
  }

  async #sendVerdict({ name, slide, said, draft }) {
    const { numbered, ...verdict } = await call("POST", "verdicts", said);
    this.queue.note(verdict.key, verdict);
    this.queue.numbered = numbered;
    if (verdict.label === said.label) {
      // A good verdict has no kind and no box. If it was a slip, undoing brings them back.
      this.remember(verdict, { name, slide, from: said.key, draft: said.label === "good" ? draft : null });
    }
    const isEditedSince = JSON.stringify(draft) !== JSON.stringify(this.drafts.get(said.key));
    if (said.label !== "skip" && !isEditedSince) this.drafts.set(said.key, null);
    return verdict;
  }

  /** Gives the verdict that stands again, if any. */
  async #sendUndo({ undoes }) {
    const verdict = await call("DELETE", `verdicts/${undoes.id}?key=${undoes.key}`);
    this.queue.note(undoes.key, verdict);
    this.#given.value = this.#given.value.slice(0, -1);
    if (undoes.draft) this.drafts.set(undoes.from, undoes.draft);
    return verdict;
  }

  #tell() {
    const { name, slide, said } = this.pending ?? {};
    const what = said ? `“${labelOf({ ...said, slide })}” for ${name}` : `undoing ${name}`;
    tell($("#pending"), this.pending && `There is no answer yet to ${what}. This tab keeps it, and sends it until there is one.`);
  }
}
