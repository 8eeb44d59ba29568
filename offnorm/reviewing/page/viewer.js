// A picture with its map and outlines on a canvas. Viewers that share a `View` zoom and pan together.

const MOST_MAGNIFIED = 24; // screen pixels for each of the picture's
const RING_RADIUS = 16; // on the screen, around an outline that is too small to notice
const SAVED_COLOUR = "#ffe14d";
const UNSAVED_COLOUR = "#ffffff";
const LABEL_COLOUR = "#00ffff";
const LABEL_HEIGHT = 19;

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

/** The point at the centre, in shares of the picture's sides, and the zoom, where 1 fits the whole. */
export class View extends EventTarget {
  x = 0.5;
  y = 0.5;
  zoom = 1;

  set(x, y, zoom) {
    Object.assign(this, { x: clamp(x, 0, 1), y: clamp(y, 0, 1), zoom });
    this.dispatchEvent(new Event("change"));
  }
}

/** A GeoJSON polygon or several: the `path`, and the centre and the extent of each part. */
export function shapeOf(geometry) {
  const path = new Path2D();
  const polygons = geometry.type === "MultiPolygon" ? geometry.coordinates : [geometry.coordinates ?? []];
  for (const ring of polygons.flat()) {
    ring.forEach(([x, y], at) => (at ? path.lineTo(x, y) : path.moveTo(x, y)));
    path.closePath();
  }
  const parts = polygons.filter(([rim]) => rim?.length).map(([rim]) => {
    const extreme = (pick, axis) => rim.reduce((best, point) => pick(best, point[axis]), rim[0][axis]);
    const [left, top, right, bottom] = [Math.min, Math.max].flatMap((pick) => [extreme(pick, 0), extreme(pick, 1)]);
    return { x: (left + right) / 2, y: (top + bottom) / 2, extent: Math.max(right - left, bottom - top) };
  });
  return { path, parts };
}

export class Viewer {
  scene = null; // { key, size: [width, height], picture, tiles }
  heat = null;
  outlines = []; // { key, path, parts, colour, width }
  boxes = []; // { box: [x, y, width, height], isSaved }
  sketch = null; // the box that is being drawn
  labels = []; // { x, y, text }
  #isDue = false;

  constructor(canvas, view) {
    Object.assign(this, { canvas, view, context: canvas.getContext("2d") });
    view.addEventListener("change", () => this.redraw());
    new ResizeObserver(() => this.redraw()).observe(canvas);
  }

  /** The page's pixels for each of the picture's. */
  get scale() {
    return this.#fittingScale * this.view.zoom;
  }

  get #fittingScale() {
    const [width, height] = this.scene.size;
    return Math.min(this.canvas.clientWidth / width, this.canvas.clientHeight / height);
  }

  /** From a point on the canvas to the picture's pixels. */
  pointAt([x, y]) {
    const { canvas, view, scale } = this;
    const [width, height] = this.scene.size;
    return [view.x * width + (x - canvas.clientWidth / 2) / scale, view.y * height + (y - canvas.clientHeight / 2) / scale];
  }

  panBy(right, down) {
    if (!this.scene) return;
    const { view, scale, scene } = this;
    view.set(view.x - right / scale / scene.size[0], view.y - down / scale / scene.size[1], view.zoom);
  }

  /** The point `about`, on the canvas, stays where it is. */
  zoomBy(factor, about = [this.canvas.clientWidth / 2, this.canvas.clientHeight / 2]) {
    if (!this.scene) return;
    const { view, scene } = this;
    const zoom = clamp(view.zoom * factor, 1, Math.max(2, MOST_MAGNIFIED / this.#fittingScale));
    if (zoom === 1) return view.set(0.5, 0.5, 1);
    const [x, y] = this.pointAt(about).map((value, axis) => value / scene.size[axis]);
    view.set(x + ((view.x - x) * view.zoom) / zoom, y + ((view.y - y) * view.zoom) / zoom, zoom);
  }

  /** Shows that part with some of its surroundings or, without bounds, the whole. */
  fit(bounds) {
    if (!bounds || !this.scene) return this.view.set(0.5, 0.5, 1);
    const [left, top, right, bottom] = bounds;
    const [width, height] = this.scene.size;
    const scale = Math.min(2, 0.7 * Math.min(this.canvas.clientWidth / (right - left), this.canvas.clientHeight / (bottom - top)));
    this.view.set((left + right) / 2 / width, (top + bottom) / 2 / height, Math.max(1, scale / this.#fittingScale || 1));
  }

  outlineAt(point) {
    this.context.resetTransform();
    return this.outlines.findLast(({ path }) => this.context.isPointInPath(path, ...this.pointAt(point), "evenodd"));
  }

  redraw() {
    if (this.#isDue) return;
    this.#isDue = true;
    requestAnimationFrame(() => {
      this.#isDue = false;
      this.#draw();
    });
  }

  #draw() {
    const { canvas, context, scene } = this;
    canvas.width = canvas.clientWidth * devicePixelRatio; // which also clears it
    canvas.height = canvas.clientHeight * devicePixelRatio;
    if (!scene || !canvas.width || !canvas.height) return;
    const scale = this.scale * devicePixelRatio;
    const bounds = [...this.pointAt([0, 0]), ...this.pointAt([canvas.clientWidth, canvas.clientHeight])];
    context.setTransform(scale, 0, 0, scale, -bounds[0] * scale, -bounds[1] * scale);
    context.save();
    context.rect(0, 0, ...scene.size);
    context.clip();
    context.imageSmoothingQuality = "medium";
    context.drawImage(scene.picture, 0, 0, ...scene.size);
    scene.tiles?.draw(context, bounds, scale, () => this.redraw());
    if (this.heat) context.drawImage(this.heat, 0, 0, ...scene.size);
    context.restore();
    for (const { path, parts, colour, width } of this.outlines) {
      this.#stroke(path, colour, width);
      for (const { x, y } of parts.filter(({ extent }) => extent * this.scale < RING_RADIUS / 2)) {
        const ring = new Path2D();
        ring.arc(x, y, RING_RADIUS / this.scale, 0, 2 * Math.PI);
        this.#stroke(ring, colour, 1);
      }
    }
    for (const { x, y, text } of this.labels) this.#write(text, x, y, LABEL_COLOUR);
    const boxes = this.sketch ? [...this.boxes, { box: this.sketch }] : this.boxes;
    boxes.forEach(({ box, isSaved }, at) => {
      const path = new Path2D();
      path.rect(...box);
      const colour = isSaved ? SAVED_COLOUR : UNSAVED_COLOUR;
      context.setLineDash(isSaved ? [] : [8 / this.scale, 6 / this.scale]);
      this.#stroke(path, colour, 2);
      const words = [boxes.length > 1 ? at + 1 : "", isSaved ? "" : "not saved"].join(" ").trim();
      if (words) this.#write(words, box[0], box[1], colour);
    });
  }

  /** Just above that point of the picture, or below it where there is no room. */
  #write(text, x, y, colour) {
    const { context, canvas, scale } = this;
    const [left, top] = this.pointAt([0, 0]);
    context.save();
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.font = `${LABEL_HEIGHT - 6}px system-ui, sans-serif`;
    const [width, down] = [context.measureText(text).width + 8, (y - top) * scale];
    const across = (x - left) * scale;
    const corner = [across < canvas.clientWidth ? Math.min(across, canvas.clientWidth - width) : across, down < LABEL_HEIGHT ? down : down - LABEL_HEIGHT - 2];
    context.fillStyle = "#000";
    context.fillRect(...corner, width, LABEL_HEIGHT);
    context.fillStyle = colour;
    context.fillText(text, corner[0] + 4, corner[1] + LABEL_HEIGHT - 5);
    context.restore();
  }

  /** With a dark rim, so that it shows on any picture. */
  #stroke(path, colour, width) {
    for (const [strokeStyle, pixels] of [["#0009", width + 2], [colour, width]]) {
      Object.assign(this.context, { strokeStyle, lineWidth: pixels / this.scale, lineJoin: "round" });
      this.context.stroke(path);
    }
  }
}
