// What tells a pathologist where the viewer is on a slide: scale bar, magnification, overview and colour key.

import { $, count, isPressed, tell } from "./dom.js";

const BAR_PIXELS = 130; // at most
const MPP_AT_1X = 10; // as scanners count: 0.25 µm for a pixel is 40×
const OVERVIEW_SIDE = 150;
const FRAME_COLOUR = "#d11a00";
const SMALLEST_FRAME = 6;

const rounded = (value, digits) => Number(value.toPrecision(digits)).toLocaleString("en", { maximumFractionDigits: 3 });

export class Instruments {
  #item = null;
  #patch = -1; // of unscored tissue, the one that was shown last

  constructor(viewer) {
    this.viewer = viewer;
    viewer.onDrawn = () => this.#draw();
    for (const button of $("#objectives").children) {
      button.onclick = () => viewer.zoomBy((button.value * this.#item.mpp) / MPP_AT_1X / viewer.scale);
    }
    const overview = $("#overview");
    const moveTo = ({ offsetX, offsetY }) => viewer.view.set(offsetX / overview.clientWidth, offsetY / overview.clientHeight, viewer.view.zoom);
    overview.onpointerdown = (event) => {
      overview.setPointerCapture(event.pointerId);
      if (viewer.view.zoom === 1) viewer.zoomBy(4);
      moveTo(event);
    };
    overview.onpointermove = (event) => overview.hasPointerCapture(event.pointerId) && moveTo(event);
    $("#unscored").onclick = () => {
      const { parts } = viewer.scene.unscored;
      this.#patch = (this.#patch + 1) % parts.length;
      viewer.fit(parts[this.#patch].bounds);
    };
  }

  /** They are hidden for an image, and without an item. */
  show(item) {
    if (item?.slide !== this.#item?.slide) this.#patch = -1;
    this.#item = item?.slide ? item : null;
    for (const selector of ["#scale", "#overview", "#key", "#exports"]) $(selector).hidden = !this.#item;
    $("#objectives").hidden = !this.#item?.mpp;
    $("#key-heat").hidden = !isPressed($("#toggle-heat"));
    tell($("#unscored"), this.#item?.unscored.tiles ? `${count(item.unscored.tiles, "tile")} not scored: show` : "");
  }

  #draw() {
    const { failures } = this.viewer;
    tell($("#unloaded"), failures.length ? `${count(failures.length, "tile")} did not load. Trying again… ${failures[0].reason}` : "");
    if (!this.#item || !this.viewer.scene) return;
    this.#drawScale();
    this.#drawOverview();
  }

  /** A slide that states no size is measured in its pixels. */
  #drawScale() {
    const { mpp } = this.#item;
    const perPixel = (mpp ?? 1) / this.viewer.scale;
    const power = 10 ** Math.floor(Math.log10(BAR_PIXELS * perPixel));
    const length = power * [5, 2, 1].find((step) => step === 1 || step * power <= BAR_PIXELS * perPixel);
    const [value, unit] = !mpp ? [length, "px"] : length < 1000 ? [length, "µm"] : [length / 1000, "mm"];
    tell($("#bar"), `${rounded(value, 1)} ${unit}`);
    $("#bar").style.width = `${length / perPixel}px`;
    tell($("#magnification"), mpp ? `${rounded(MPP_AT_1X / perPixel, 2)}×` : `${rounded(100 * this.viewer.scale, 2)}%`);
  }

  #drawOverview() {
    const { scene, outlines, bounds, canvas } = this.viewer;
    const overview = $("#overview");
    const scale = Math.min(OVERVIEW_SIDE, canvas.clientHeight / 3) / Math.max(...scene.size);
    const [width, height] = scene.size.map((side) => side * scale);
    Object.assign(overview.style, { width: `${width}px`, height: `${height}px` });
    Object.assign(overview, { width: Math.ceil(width * devicePixelRatio), height: Math.ceil(height * devicePixelRatio) });
    const context = overview.getContext("2d");
    context.scale(scale * devicePixelRatio, scale * devicePixelRatio);
    context.drawImage(scene.picture, 0, 0, ...scene.extent);
    if (scene.unscored) Object.assign(context, { fillStyle: "#000a" }).fill(scene.unscored.path, "evenodd");
    for (const { path, colour } of outlines) Object.assign(context, { strokeStyle: colour, lineWidth: 1.5 / scale }).stroke(path);
    const [left, top, right, bottom] = bounds.map((value, side) => Math.max(0, Math.min(scene.size[side % 2], value)));
    const [across, down] = [right - left, bottom - top].map((side) => Math.max(side, SMALLEST_FRAME / scale));
    Object.assign(context, { strokeStyle: FRAME_COLOUR, lineWidth: 2 / scale });
    context.strokeRect((left + right - across) / 2, (top + bottom - down) / 2, across, down);
  }
}
