// A picture with its map and outlines on a canvas. Viewers that share a `View` zoom and pan together.

import { TileLoader } from "./tiles.js";

const MOST_MAGNIFIED = 24; // screen pixels for each of the picture's
const RING_RADIUS = 16; // on the screen, around an outline that is too small to notice
const SAVED_COLOUR = "#ffe14d";
const UNSAVED_COLOUR = "#ffffff";
const LABEL_COLOUR = "#00ffff";
const LABEL_HEIGHT = 19;
const HATCH_STEP = 12; // on the screen
const GRIP_SIDE = 9;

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

/** A GeoJSON polygon or several: the `path`, and the centre, the extent and the bounds of each part. */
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
    return { x: (left + right) / 2, y: (top + bottom) / 2, extent: Math.max(right - left, bottom - top), bounds: [left, top, right, bottom] };
  });
  return { path, parts };
}

export class Viewer {
  scene = null; // { key, size: [width, height], picture }, and for a slide { extent of the picture, tiles, unscored }
  heat = null; // an image's
  heatTiles = null; // a slide's
  outlines = []; // { key, path, parts, colour, width }
  boxes = []; // { box: [x, y, width, height], isSaved }
  newBox = null; // the one that is being drawn
  sketches = []; // lines through points, for marks that are not saved
  grips = []; // { point, isNew }
  failures = []; // of the tiles in sight
  onDrawn = null;
  #loader = new TileLoader(() => this.redraw());
  #chosenScale = 0;
  labels = []; // { x, y, text }
  #isDue = false;

  constructor(canvas, view) {
    Object.assign(this, { canvas, view, context: canvas.getContext("2d") });
    view.addEventListener("change", () => {
      this.#chosenScale = this.scene ? this.#fittingScale * view.zoom : 0;
      this.redraw();
    });
    new ResizeObserver(() => {
      if (this.#keepsItsScale && canvas.clientWidth && canvas.clientHeight) {
        view.set(view.x, view.y, Math.max(1, this.#chosenScale / this.#fittingScale));
      }
      this.redraw();
    }).observe(canvas);
  }

  /** The left, top, right and bottom of what is in sight, in the picture's pixels. */
  get bounds() {
    return [...this.pointAt([0, 0]), ...this.pointAt([this.canvas.clientWidth, this.canvas.clientHeight])];
  }

  /** Puts that pixel of the picture at the centre. */
  lookAt(x, y, scale) {
    const [width, height] = this.scene.size;
    this.view.set(x / width, y / height, Math.max(1, Math.min(scale, MOST_MAGNIFIED) / this.#fittingScale));
  }

  /** The page's pixels for each of the picture's. */
  get scale() {
    return this.#keepsItsScale ? this.#chosenScale : this.#fittingScale * this.view.zoom;
  }

  /** A slide keeps its magnification when the text around it takes more room or less. */
  get #keepsItsScale() {
    return Boolean(this.scene?.tiles) && this.view.zoom > 1;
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
      this.onDrawn?.();
    });
  }

  #draw() {
    const { canvas, context, scene } = this;
    canvas.width = canvas.clientWidth * devicePixelRatio; // which also clears it
    canvas.height = canvas.clientHeight * devicePixelRatio;
    if (!scene || !canvas.width || !canvas.height) return this.#want([]);
    const { bounds } = this;
    const scale = this.scale * devicePixelRatio;
    context.setTransform(scale, 0, 0, scale, -bounds[0] * scale, -bounds[1] * scale);
    context.save();
    context.rect(0, 0, ...scene.size);
    context.clip();
    context.imageSmoothingQuality = "medium";
    context.drawImage(scene.picture, 0, 0, ...(scene.extent ?? scene.size));
    this.#want([scene.tiles, this.heatTiles].flatMap((layer) => layer?.draw(context, bounds, scale, this.#loader) ?? []));
    if (this.heat) context.drawImage(this.heat, 0, 0, ...scene.size);
    if (scene.unscored) this.#hatch(scene.unscored.path);
    context.restore();
    for (const outline of this.outlines) this.#drawOutline(outline);
    for (const { x, y, text } of this.labels) this.#write(text, x, y, LABEL_COLOUR);
    this.#drawBoxes();
    this.#drawSketches();
  }

  #want(lacking) {
    this.#loader.want(lacking);
    this.failures = lacking.map((path) => this.#loader.failures.get(path)).filter(Boolean);
    this.canvas.ariaBusy = String(lacking.length > 0);
  }

  /** Thin lines at any zoom, so that the tissue between them can still be read. */
  #hatch(path) {
    const { context } = this;
    const [left, top, right, bottom] = this.bounds;
    const [lines, height] = [new Path2D(), bottom - top];
    for (let x = left; x < right + height; x += HATCH_STEP / this.scale) {
      lines.moveTo(x, top);
      lines.lineTo(x - height, bottom);
    }
    context.save();
    context.clip(path, "evenodd");
    Object.assign(context, { strokeStyle: "#fff9", lineWidth: 3 / this.scale }).stroke(lines);
    Object.assign(context, { strokeStyle: "#000", lineWidth: 1.3 / this.scale }).stroke(lines);
    context.restore();
    this.#stroke(path, "#000", 0.5);
  }

  #drawOutline({ path, parts, colour, width }) {
    this.#stroke(path, colour, width);
    for (const { x, y } of parts.filter(({ extent }) => extent * this.scale < RING_RADIUS / 2)) {
      const ring = new Path2D();
      ring.arc(x, y, RING_RADIUS / this.scale, 0, 2 * Math.PI);
      this.#stroke(ring, colour, 1);
    }
  }

  #drawSketches() {
    const { context, scale } = this;
    context.setLineDash([8 / scale, 6 / scale]);
    for (const points of this.sketches) {
      this.#stroke(new Path2D(`M${points.join(" ")}`), UNSAVED_COLOUR, 2);
      this.#write("not saved", ...points[0], UNSAVED_COLOUR);
    }
    context.setLineDash([]);
    for (const { point, isNew } of this.grips) {
      const side = (isNew ? GRIP_SIDE - 3 : GRIP_SIDE) / scale;
      const square = [point[0] - side / 2, point[1] - side / 2, side, side];
      Object.assign(context, { fillStyle: "#fff", strokeStyle: "#000", lineWidth: 1 / scale }).fillRect(...square);
      context.strokeRect(...square);
    }
  }

  #drawBoxes() {
    const { context } = this;
    const boxes = this.newBox ? [...this.boxes, { box: this.newBox }] : this.boxes;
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
