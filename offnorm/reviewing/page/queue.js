// The queue, the verdicts, and the user's place among those that the filters let through.

export class Queue {
  rows = [];
  verdicts = new Map();
  filters = { verdict: "todo", product: "", folder: "" };
  shown = [];
  place = 0;
  #kinds = [];

  get current() {
    return this.shown[this.place];
  }

  matches(row) {
    const { verdict, product, folder } = this.filters;
    const label = this.verdicts.get(row.key)?.label ?? "todo";
    return (verdict === "all" || verdict === label) && (!product || product === row.product) && (!folder || folder === row.folder);
  }

  setFilters(filters) {
    Object.assign(this.filters, filters);
    this.shown = this.rows.filter((row) => this.matches(row));
    this.place = 0;
  }

  /** After news from the server. What the user is looking at stays, and keeps its place in the list. */
  update({ rows = this.rows, verdicts }) {
    const key = this.current?.key;
    this.rows = rows;
    if (verdicts) this.verdicts = new Map(verdicts.map((verdict) => [verdict.key, verdict]));
    this.shown = rows.filter((row) => row.key !== key && this.matches(row));
    const kept = rows.find((row) => row.key === key);
    this.place = kept ? Math.min(this.place, this.shown.length) : 0;
    if (kept) this.shown.splice(this.place, 0, kept);
  }

  /** Goes to that row, even if the filters would hide it. */
  goTo(key) {
    const row = this.rows.find((other) => other.key === key);
    if (!row) return;
    this.shown = this.rows.filter((other) => other === row || this.matches(other));
    this.place = this.shown.indexOf(row);
  }

  move(by) {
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

  /** Those in use, in the order in which this page met them, so that their number keys do not move. */
  kinds() {
    const inUse = new Set([...this.verdicts.values()].map((verdict) => verdict.kind));
    this.#kinds = [...new Set([...this.#kinds, ...inUse])].filter((kind) => kind && inUse.has(kind));
    return this.#kinds;
  }
}
