// The queue, the verdicts, and the user's place among those that the filters let through.

import { FOR_IMAGES, FOR_SLIDES } from "./words.js";

const VERDICT_FILTERS = ["todo", "all", "good", "bad", "skip"];

export class Queue {
  rows = [];
  verdicts = new Map();
  numbered = []; // the kinds of the keys 1 to 9
  copies = 0;
  isLoaded = false;
  isScoring = true;
  filters = { verdict: "todo", product: "", folder: "" };
  shown = [];
  place = 0;
  wanted = null; // the key of the user's place, while that image waits to be scored

  get current() {
    return this.wanted ? undefined : this.shown[this.place];
  }

  matches(row) {
    const { verdict, product, folder } = this.filters;
    const label = this.verdicts.get(row.key)?.label ?? "todo";
    return (verdict === "all" || verdict === label) && (!product || product === row.product) && (!folder || folder === row.folder);
  }

  setFilters(filters) {
    Object.assign(this.filters, filters);
    if (!VERDICT_FILTERS.includes(this.filters.verdict)) this.filters.verdict = "todo";
    this.goTo(null);
  }

  /** After news from the server. What the user is looking at stays, and keeps its place in the list. */
  update({ rows = this.rows, verdicts }) {
    const key = this.wanted ?? this.current?.key;
    this.rows = rows;
    if (verdicts) this.verdicts = new Map();
    for (const verdict of verdicts ?? []) this.note(verdict.key, verdict);
    const kept = rows.find((row) => row.key === key);
    if (this.wanted || !kept) return this.goTo(key);
    this.shown = rows.filter((row) => row !== kept && this.matches(row));
    this.place = Math.min(this.place, this.shown.length);
    this.shown.splice(this.place, 0, kept);
  }

  /** The verdict that now stands for that key, if any. */
  note(key, verdict) {
    if (verdict && verdict.label !== "deleted") this.verdicts.set(key, verdict);
    else this.verdicts.delete(key);
  }

  has(key) {
    return this.rows.some((row) => row.key === key);
  }

  /** Those that its rows need. Slides come before images. */
  vocabularies() {
    return [this.rows[0]?.slide && FOR_SLIDES, !this.rows.at(-1)?.slide && FOR_IMAGES].filter(Boolean);
  }

  /** Goes to that row, even if the filters would hide it. If there is none and none can come, to the first. */
  goTo(key) {
    const row = this.rows.find((other) => other.key === key);
    this.wanted = key && !row && this.isScoring ? key : null;
    this.shown = this.rows.filter((other) => other === row || this.matches(other));
    this.place = Math.max(0, this.shown.indexOf(row));
  }

  move(by) {
    this.wanted = null;
    this.place = Math.max(0, Math.min(this.shown.length - 1, this.place + by));
  }

  /** Goes on from a row that has just been judged. It leaves the list if it no longer matches. */
  advance() {
    if (this.matches(this.current)) return this.move(1);
    this.shown.splice(this.place, 1);
    if (this.place === this.shown.length) this.place = 0;
  }

  /** The different values of a field, for its filter. */
  choices(field) {
    return [...new Set(this.rows.map((row) => row[field]))].filter(Boolean).sort();
  }

  count(label) {
    return [...this.verdicts.values()].filter((verdict) => verdict.label === label).length;
  }

  /** Those in use, each with its key's `number`, or with 0 if the nine are taken. */
  kinds() {
    const inUse = new Set([...this.verdicts.values()].map((verdict) => verdict.kind).filter(Boolean));
    const ordered = new Set([...this.numbered.filter((kind) => inUse.has(kind)), ...[...inUse].sort()]);
    return [...ordered].map((kind) => ({ kind, number: this.numbered.indexOf(kind) + 1 }));
  }
}
