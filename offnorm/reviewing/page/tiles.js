// A slide's tiles and those of its map, fetched for the part in sight at the sharpness that the screen needs.

import { bitmap } from "./api.js";

const KEPT = 600;
const AT_ONCE = 4; // of a browser's six connections, so that a verdict never waits behind tiles
const SETTLING_MS = 90; // tiles that only fly past while zooming are never asked for
const RETRY_MS = [1000, 2000, 4000, 8000];

/** Fetches the tiles that are wanted, and goes on trying those that fail. */
export class TileLoader {
  images = new Map(); // by path, as is the next
  failures = new Map(); // { reason, tries, isDue }
  #wanted = [];
  #underWay = new Set();
  #timer;

  constructor(onChange) {
    this.onChange = onChange;
  }

  want(paths) {
    if (String(paths) === String(this.#wanted)) return;
    this.#wanted = paths;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#fetchMore(), SETTLING_MS);
  }

  #fetchMore() {
    const isDue = (path) => !this.images.has(path) && !this.#underWay.has(path) && (this.failures.get(path)?.isDue ?? true);
    for (const path of this.#wanted.filter(isDue).slice(0, AT_ONCE - this.#underWay.size)) this.#fetch(path);
  }

  async #fetch(path) {
    this.#underWay.add(path);
    try {
      this.images.set(path, await bitmap(path));
      this.failures.delete(path);
      if (this.images.size > KEPT) this.images.delete(this.images.keys().next().value);
    } catch (error) {
      const failure = { reason: error.message, tries: 1 + (this.failures.get(path)?.tries ?? 0), isDue: false };
      this.failures.set(path, failure);
      setTimeout(() => ((failure.isDue = true), this.#fetchMore()), RETRY_MS[failure.tries - 1] ?? RETRY_MS.at(-1));
    }
    this.#underWay.delete(path);
    this.#fetchMore();
    this.onChange();
  }
}

/** One layer of tiles. A pixel of level n covers `unit` * 2^n of the slide's. */
export class Pyramid {
  /** `pathOf` takes "LEVEL/COLUMN/ROW". A layer with a `blank` has no overview below it, and shows that colour while it loads. */
  constructor(pathOf, size, { unit, levels, side }, blank = null) {
    Object.assign(this, { pathOf, size, unit, levels, side, blank });
  }

  /** Gives the paths of the tiles that it lacks. `scale` is the canvas's pixels for each of the slide's. */
  draw(context, bounds, scale, loader) {
    const needed = Math.max(0, Math.floor(-Math.log2(scale * this.unit)));
    const level = this.blank ? Math.min(needed, this.levels - 1) : needed;
    if (level >= this.levels) return [];
    // On whole pixels of the canvas, so that neither a seam nor an overlap shows between two.
    const areaOf = ({ column, row, span }) => {
      const [left, top, right, bottom] = [column, row, column + 1, row + 1].map((at, side) => Math.round((at * span - bounds[side % 2]) * scale));
      return [left, top, right - left, bottom - top];
    };
    const lacking = [];
    for (const tile of this.#within(bounds, level)) {
      const standIn = this.#withCoarser(tile).find(({ path }) => loader.images.has(path));
      if (standIn?.path !== tile.path) lacking.push(tile.path);
      context.save();
      context.resetTransform();
      context.beginPath();
      context.rect(...areaOf(tile));
      context.clip();
      if (standIn) context.drawImage(loader.images.get(standIn.path), ...areaOf(standIn));
      else if (this.blank) Object.assign(context, { fillStyle: this.blank }).fill();
      if (loader.failures.has(tile.path)) cover(context, areaOf(tile));
      context.restore();
    }
    return lacking;
  }

  #tile(level, column, row) {
    return { level, column, row, span: this.side * this.unit * 2 ** level, path: this.pathOf(`${level}/${column}/${row}`) };
  }

  #withCoarser({ level, column, row }) {
    return Array.from({ length: this.levels - level }, (_, up) => this.#tile(level + up, column >> up, row >> up));
  }

  *#within([left, top, right, bottom], level) {
    const { span } = this.#tile(level, 0, 0);
    for (let row = Math.max(0, Math.floor(top / span)); row * span < Math.min(bottom, this.size[1]); row++) {
      for (let column = Math.max(0, Math.floor(left / span)); column * span < Math.min(right, this.size[0]); column++) {
        yield this.#tile(level, column, row);
      }
    }
  }
}

/** Or what lies below a tile that failed would pass for blurred tissue, or for a cold map. */
function cover(context, [left, top, width, height]) {
  Object.assign(context, { fillStyle: "#3c444de6", font: `${12 * devicePixelRatio}px system-ui, sans-serif`, textAlign: "center" }).fill();
  Object.assign(context, { fillStyle: "#fff" }).fillText("not loaded", left + width / 2, top + height / 2);
}
