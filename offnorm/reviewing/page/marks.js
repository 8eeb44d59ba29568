// Marks on slides that the server does not have yet. They outlast the tab, and are sent until they are answered.

import { call } from "./api.js";
import { $, count, tell } from "./dom.js";

/** A Map with a copy in the browser. Each entry is stored alone, so that two tabs do not write over each other. */
class Lasting extends Map {
  #prefix;

  open(prefix) {
    this.#prefix = prefix;
    this.clear();
    for (const [name, value] of Object.entries(localStorage)) {
      if (name.startsWith(prefix)) super.set(name.slice(prefix.length), JSON.parse(value));
    }
  }

  set(key, value) {
    super.set(key, value);
    localStorage.setItem(this.#prefix + key, JSON.stringify(value));
  }

  delete(key) {
    super.delete(key);
    localStorage.removeItem(this.#prefix + key);
  }
}

export class Marks {
  polygons = new Lasting(); // by a slide's key, the corners of the polygon that is not closed yet
  #unsent = new Lasting(); // by a mark's key or, if it is new, by its request
  #review = null;
  #reason = "";

  constructor(queue) {
    this.queue = queue;
  }

  /** Another review may have been served at this address before, and have the same slides. */
  open(review) {
    if (review === this.#review) return;
    this.#review = review;
    this.polygons.open(`${review}/polygon/`);
    this.#unsent.open(`${review}/mark/`);
  }

  /** `key` is the slide's for a new mark, and otherwise that of the mark whose corners these now are. */
  add({ slide, key, corners, kind, from }) {
    const request = crypto.randomUUID();
    const replaces = key === slide ? null : this.queue.verdicts.get(key)?.id;
    const name = key === slide ? request : key;
    this.#unsent.set(name, { name, slide, from, drawn: { key, corners, kind, replaces, request } });
    return request;
  }

  get hasUnsent() {
    return this.#unsent.size > 0;
  }

  on(slide) {
    return [...this.#unsent.values()].filter((mark) => mark.slide === slide);
  }

  discard() {
    for (const name of [...this.#unsent.keys()]) this.#unsent.delete(name);
    this.#tell();
  }

  /** Yields each that is saved, with its `verdict`. One is given up only if another tab has changed that mark. */
  async *send() {
    try {
      for (const mark of [...this.#unsent.values()]) {
        const verdict = await this.#sent(mark);
        if (verdict) yield { ...mark, verdict };
      }
    } finally {
      this.#tell();
    }
  }

  async #sent(mark) {
    try {
      const verdict = await call("POST", "marks", mark.drawn);
      const latest = this.#unsent.get(mark.name);
      if (latest && latest !== mark) this.#unsent.set(mark.name, { ...latest, drawn: { ...latest.drawn, replaces: verdict.id } });
      else this.#unsent.delete(mark.name);
      return verdict;
    } catch (error) {
      if (error.status === 409) {
        this.#unsent.delete(mark.name);
        throw new Error("That mark was changed or deleted in another tab meanwhile, so your change was not saved.");
      }
      this.#reason = error.status === 404 && this.queue.isScoring ? "Its slide is still being opened." : error.message;
    }
  }

  #tell() {
    if (!this.#unsent.size) this.#reason = "";
    $("#unsent").hidden = !this.#reason;
    tell($("#unsent span"), `${count(this.#unsent.size, "mark")} not saved yet. ${this.#reason} This browser keeps trying.`);
  }
}
