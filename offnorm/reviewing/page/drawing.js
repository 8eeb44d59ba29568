// Drawing on a slide: a polygon corner by corner, and moving the corners of a mark.

import { $, isPressed, press, tell } from "./dom.js";
import { distance } from "./gestures.js";

const MOST_CORNERS = 500; // as the server has it
const GRIP_PIXELS = { mouse: 8, touch: 22 };
const LONG_EDGE_PIXELS = 48; // from which an edge has a grip in its middle

export const cornersOf = ([x, y, width, height]) => [[x, y], [x + width, y], [x + width, y + height], [x, y + height]];

const after = (corners, at) => corners[(at + 1) % corners.length];
const isBox = (corners) => corners.length === 4 && corners.every((one, at) => one.some((value, axis) => value === after(corners, at)[axis]));
const reachOf = (event) => GRIP_PIXELS[event.pointerType] ?? GRIP_PIXELS.mouse;

/** False if they all lie on one line. */
function encloses([first, ...others]) {
  const offsets = others.map(([x, y]) => [x - first[0], y - first[1]]);
  return offsets.some(([x, y]) => offsets.some(([u, v]) => x * v !== y * u));
}

export class Drawing {
  #item = null;
  #key = null;
  #dragged = null; // the mark's corners, while one is being moved

  /** `onMark` gets the slide's key and a new mark, or a mark's key and its new corners. `onEdit` follows all else. */
  constructor(viewer, marks, { onMark, onEdit }) {
    Object.assign(this, { viewer, marks, onMark, onEdit });
    $("#polygon").onclick = () => (this.polygon.length > 2 ? this.finish() : this.setOn(!this.isOn));
    $("#finish").onclick = () => this.finish();
    $("#abandon").onclick = () => this.setOn(false);
    viewer.view.addEventListener("change", () => this.#drawGrips());
  }

  get isOn() {
    return isPressed($("#polygon"));
  }

  /** The corners so far. */
  get polygon() {
    return this.marks.polygons.get(this.#item?.slide) ?? [];
  }

  #setPolygon(corners) {
    if (corners.length) this.marks.polygons.set(this.#item.slide, corners);
    else this.marks.polygons.delete(this.#item.slide);
    this.onEdit();
  }

  setOn(isOn) {
    if (!this.#item) return;
    press($("#polygon"), isOn);
    if (isOn) press($("#box"), false);
    this.#setPolygon([]);
  }

  /** A click on the first corner closes the polygon. */
  addCorner(point, event) {
    const { polygon, viewer } = this;
    const isAt = (corner) => corner && distance(corner, viewer.pointAt(point)) * viewer.scale < reachOf(event);
    if (polygon.length > 2 && isAt(polygon[0])) this.finish();
    else if (!isAt(polygon.at(-1)) && polygon.length < MOST_CORNERS) this.#setPolygon([...polygon, this.#onTheSlide(point)]);
  }

  removeCorner() {
    if (this.polygon.length) this.#setPolygon(this.polygon.slice(0, -1));
    else this.setOn(false);
  }

  finish(kind) {
    if (!encloses(this.polygon)) return tell($("#hasty"), "A polygon needs three corners that are not on one line.");
    this.onMark(this.#item.slide, this.polygon, kind);
    this.setOn(false);
  }

  #onTheSlide(point) {
    return this.viewer.pointAt(point).map((value, axis) => Math.max(0, Math.min(this.#item.size[axis], Math.round(value))));
  }

  /** Those of the mark that is on show. */
  get #corners() {
    const unsent = this.marks.on(this.#item?.slide).find((mark) => mark.name === this.#key);
    return this.#dragged ?? unsent?.drawn.corners ?? this.#item?.corners ?? [];
  }

  /** Each corner, and the middle of each long edge, which becomes a corner when it is dragged. */
  get #grips() {
    const corners = this.isOn || !this.viewer.scene ? [] : this.#corners;
    const canGrow = !isBox(corners) && corners.length < MOST_CORNERS;
    const middles = corners.flatMap((corner, at) => {
      const next = after(corners, at);
      const point = corner.map((value, axis) => (value + next[axis]) / 2);
      return canGrow && distance(corner, next) * this.viewer.scale > LONG_EDGE_PIXELS ? [{ point, at: at + 1, isNew: true }] : [];
    });
    return [...corners.map((point, at) => ({ point, at })), ...middles];
  }

  /** For `gestures.listen`: what a drag from that point does, if there is a grip. */
  grab(start, event) {
    const away = ({ point }) => distance(point, this.viewer.pointAt(start)) * this.viewer.scale;
    const [grip] = this.#grips.filter((one) => away(one) < reachOf(event)).sort((one, other) => away(one) - away(other));
    if (!grip) return null;
    const [key, corners] = [this.#key, this.#corners];
    return {
      move: (point) => {
        this.#dragged = this.#moved(corners, grip, this.#onTheSlide(point));
        this.onEdit();
      },
      end: (isDone) => {
        const dragged = this.#dragged;
        this.#dragged = null;
        if (isDone && encloses(dragged)) this.onMark(key, dragged);
        else this.onEdit();
      },
    };
  }

  /** A box stays a box. A corner that is dropped on its neighbour goes. */
  #moved(corners, { at, isNew }, to) {
    if (isBox(corners)) return corners.map((corner) => corner.map((value, axis) => (value === corners[at][axis] ? to[axis] : value)));
    const others = isNew ? corners : corners.toSpliced(at, 1);
    const neighbours = [others.at(at - 1), others[at % others.length]];
    const isOnOne = neighbours.some((corner) => distance(corner, to) * this.viewer.scale < GRIP_PIXELS.mouse);
    return isOnOne && others.length > 2 ? others : others.toSpliced(at, 0, to);
  }

  /** The tools are for slides. A polygon that is not closed stays with its slide. */
  draw(key, item) {
    const isSameSlide = Boolean(item?.slide) && item.slide === this.#item?.slide;
    [this.#key, this.#item] = [key, item?.slide ? item : null];
    const { polygon } = this;
    press($("#polygon"), polygon.length > 0 || (isSameSlide && this.isOn));
    $("#polygon").hidden = !this.#item;
    $("#delete").hidden = !item?.is_mark;
    $("#unclosed").hidden = !polygon.length;
    tell($("#advice"), this.#advice());
    const closed = [...this.marks.on(item?.slide).map((mark) => mark.drawn.corners), this.#dragged].filter(Boolean);
    this.viewer.sketches = [...closed.map((corners) => [...corners, corners[0]]), polygon].filter((line) => line.length);
    this.#drawGrips();
  }

  #advice() {
    if (this.polygon.length === MOST_CORNERS) return `A polygon has at most ${MOST_CORNERS} corners.`;
    if (this.isOn) return this.polygon.length ? "" : "Click the corners of the lesion. Dragging still pans.";
    return this.#corners.length ? "Drag a corner to change it." : "";
  }

  #drawGrips() {
    this.viewer.grips = [...this.polygon.map((point) => ({ point })), ...this.#grips];
  }
}
