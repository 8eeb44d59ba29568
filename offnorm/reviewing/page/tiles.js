// A slide's tiles, fetched for the part in sight at the sharpness that the screen needs.

const KEPT = 600;
const SETTLING_MS = 90; // tiles that only fly past while zooming are never asked for

export class Tiles {
  #images = new Map();
  #timer;

  constructor(key, size, { side, overview_zoom }) {
    Object.assign(this, { key, size, side, levels: Math.ceil(Math.log2(overview_zoom)) });
  }

  /** Draws those that have arrived, coarse below fine. `scale` is the screen's pixels for each of the slide's. */
  draw(context, bounds, scale, onArrival) {
    const finest = Math.max(0, Math.floor(-Math.log2(scale)));
    const missing = [];
    for (let level = this.levels - 1; level >= finest; level--) {
      for (const { path, x, y, span } of this.#within(bounds, level)) {
        const image = this.#images.get(path);
        // A little too large, so that no seam shows between two.
        if (image?.naturalWidth) context.drawImage(image, x, y, span + 0.5 / scale, span + 0.5 / scale);
        else if (!image && level === finest) missing.push(path);
      }
    }
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => missing.forEach((path) => this.#fetch(path, onArrival)), SETTLING_MS);
  }

  *#within([left, top, right, bottom], level) {
    const span = this.side * 2 ** level;
    for (let row = Math.max(0, Math.floor(top / span)); row * span < Math.min(bottom, this.size[1]); row++) {
      for (let column = Math.max(0, Math.floor(left / span)); column * span < Math.min(right, this.size[0]); column++) {
        yield { path: `${level}/${column}/${row}`, x: column * span, y: row * span, span };
      }
    }
  }

  #fetch(path, onload) {
    if (this.#images.size >= KEPT) this.#images.delete(this.#images.keys().next().value);
    this.#images.set(path, Object.assign(new Image(), { onload, src: `api/items/${this.key}/tiles/${path}` }));
  }
}
