// The current item: its picture, the most similar good image, and what the model says of it.

import * as address from "./address.js";
import { $, fill, isPressed, press } from "./dom.js";
import { cornersOf, Drawing } from "./drawing.js";
import * as gestures from "./gestures.js";
import { Instruments } from "./instruments.js";
import * as items from "./items.js";
import { View, Viewer } from "./viewer.js";

const COLOURS = { good: "#4cd964", bad: "#ff5a47", other: "#00ffff" };
const PATIENCE_MS = 150;
const NOTING_MS = 150; // for which the view must rest before the address follows it
const SEEING_MS = 300; // nobody judges a picture sooner, so a press within that time was meant for the one before

export class Stage {
  key = null; // of the item that is on show, or failed to load
  item = null;
  isSeen = false; // whether it has been on show for long enough to judge
  isStale = false; // whether it is to be fetched again
  staysFor = null; // the key of an item that, if it is next and of the same slide, is shown without moving the view
  spot = null; // { key, x, y, scale }, to be looked at once that item is on show
  #seeing;
  #noting;

  constructor(queue, drafts, marks, { onChoose, onBox, onMark, onEdit, onSeen }) {
    const view = new View();
    Object.assign(this, { queue, drafts, onSeen });
    this.viewer = new Viewer($("#picture"), view);
    this.beside = new Viewer($("#similar canvas"), view);
    this.instruments = new Instruments(this.viewer);
    this.drawing = new Drawing(this.viewer, marks, { onMark, onEdit });
    const endBox = (box) => {
      this.setBoxing(false);
      if (this.item.slide) onMark(this.item.slide, cornersOf(box));
      else onBox(box);
    };
    gestures.listen(this.beside);
    gestures.listen(this.viewer, {
      grab: (point, event) => (event.shiftKey || this.isBoxing ? gestures.boxTool(this.viewer, point, endBox) : this.drawing.grab(point, event)),
      onClick: (point, event) => {
        if (this.drawing.isOn) return this.drawing.addCorner(point, event);
        const key = this.viewer.outlineAt(point)?.key;
        if (key && key !== this.key) onChoose(key);
      },
      onDoubleClick: () => this.drawing.isOn && (this.drawing.finish(), true),
    });
    view.addEventListener("change", () => {
      clearTimeout(this.#noting);
      this.#noting = setTimeout(() => this.#noteSpot(), NOTING_MS);
    });
    for (const toggle of [$("#toggle-heat"), $("#toggle-outlines")]) {
      toggle.onclick = () => {
        press(toggle);
        this.draw();
      };
    }
    $("#zoom-in").onclick = () => this.viewer.zoomBy(1.6);
    $("#zoom-out").onclick = () => this.viewer.zoomBy(1 / 1.6);
    $("#zoom-fit").onclick = () => this.viewer.fit();
    $("#box").onclick = () => this.setBoxing(!this.isBoxing);
    new ResizeObserver(() => this.#arrange()).observe($("#pictures"));
  }

  get isBoxing() {
    return isPressed($("#box"));
  }

  setBoxing(isOn) {
    press($("#box"), isOn);
    if (isOn && this.drawing.isOn && !this.drawing.polygon.length) this.drawing.setOn(false);
  }

  #noteSpot() {
    const { item, viewer } = this;
    if (!item?.slide || this.key !== address.place.key) return;
    const [x, y] = [viewer.view.x, viewer.view.y].map((share, axis) => String(Math.round(share * item.size[axis])));
    address.write(viewer.view.zoom === 1 ? address.NO_SPOT : { x, y, scale: Number(viewer.scale.toPrecision(4)) });
  }

  #goToSpot() {
    const { key, x, y, scale } = this.spot ?? {};
    if (key !== this.key) return;
    this.spot = null;
    if (this.item.slide && x >= 0 && y >= 0 && scale > 0) this.viewer.lookAt(x, y, scale);
  }

  /** Until the next `show`, nothing is on show that could be judged or drawn on. */
  leave() {
    clearTimeout(this.#seeing);
    Object.assign(this, { key: null, isSeen: false, isStale: false });
  }

  /** Throws the reason if it cannot be shown. It can then still be skipped. */
  async show(row) {
    const before = this.item;
    const isSame = row.key === this.key && Boolean(before);
    if (!isSame) this.leave();
    const isSameSlide = Boolean(row.slide) && row.slide === before?.slide;
    const keepsView = isSame || (isSameSlide && this.staysFor === row.key);
    const waiting = !isSame && !isSameSlide && setTimeout(() => this.#clear(row, "Loading…"), PATIENCE_MS);
    Object.assign(this, { isStale: false, staysFor: null });
    try {
      this.item = await items.load(row.key);
    } catch (error) {
      if (!isSame) this.#clear(row, "This cannot be shown.");
      this.isStale = error.status === 0;
      throw error;
    } finally {
      clearTimeout(waiting);
      this.key = row.key;
      if (!isSame) this.#seeing = setTimeout(() => ((this.isSeen = true), this.onSeen()), SEEING_MS);
    }
    const { item, viewer, beside } = this;
    viewer.scene = item.scene;
    beside.scene = item.similarScene;
    if (item.scene !== before?.scene) viewer.heat = null;
    this.#describe();
    this.#arrange();
    if (!keepsView) viewer.fit(item.bounds);
    else this.#noteSpot();
    beside.redraw();
    this.draw();
  }

  #clear(row, words) {
    this.item = this.viewer.scene = this.beside.scene = null;
    this.viewer.fit();
    this.instruments.show(null);
    this.drawing.draw(null, null);
    for (const selector of ["#answer", "#figures", "#similar figcaption"]) fill($(selector));
    fill($("#path"), row.name);
    fill($("#words"), words);
  }

  #describe() {
    const { type, path, answer, tone, words, figures, similar, similarScene, slide } = this.item;
    const name = path.split("/").at(-1);
    Object.assign($("#path"), { textContent: path.split("/").slice(-3).join("/"), title: path });
    Object.assign($("#answer"), { textContent: `${answer}.`, className: tone });
    fill($("#words"), words);
    fill($("#figures"), figures);
    $("#similar").hidden = type !== "image";
    const caption = similarScene
      ? `Most similar good image (${similar.source}): ${similar.name}`
      : "No good image is known yet. Judge one good.";
    fill($("#similar figcaption"), caption);
    const stem = name.replace(/\.[^.]*$/, "");
    Object.assign($("#geojson"), { href: `api/items/${slide}/confirmed.geojson`, download: `${stem}.geojson` });
    Object.assign($("#rejected"), { href: `api/items/${slide}/rejected.geojson`, download: `${stem}-rejected.geojson` });
    this.instruments.show(this.item); // before the view is fitted, since they take room
  }

  /** Side by side or one above the other, whichever shows them larger. */
  #arrange() {
    if (!this.item) return;
    const { clientWidth: width, clientHeight: height } = $("#pictures");
    const scaleIn = (across, down) => Math.min(across / this.item.scene.size[0], down / this.item.scene.size[1]);
    $("#pictures").classList.toggle("wide", scaleIn(width, height / 2 - 25) > 1.1 * scaleIn(width / 2, height - 25));
  }

  /** After a change of the verdicts, the draft, or of what is switched on. */
  draw() {
    const { item, viewer, queue } = this;
    if (!item || !this.key) return;
    const { boxes, unsaved } = this.drafts.recordOf(this.key);
    viewer.boxes = boxes.map((box) => ({ box, isSaved: !unsaved.includes(box) }));
    viewer.labels = (isPressed($("#toggle-outlines")) && item.labels) || [];
    viewer.outlines = (isPressed($("#toggle-outlines")) ? item.outlines : []).map((outline) => ({
      ...outline,
      colour: COLOURS[queue.verdicts.get(outline.key)?.label] ?? COLOURS.other,
      width: outline.key === this.key ? 4.5 : item.slide ? 2.5 : 1.5,
    }));
    const showsHeat = isPressed($("#toggle-heat"));
    viewer.heatTiles = showsHeat ? item.heatTiles : null;
    if (showsHeat && item.heat) this.#addHeat(item);
    else viewer.heat = null;
    this.instruments.show(item);
    this.drawing.draw(this.key, item);
    this.#goToSpot();
    viewer.redraw();
  }

  async #addHeat(item) {
    const heat = await item.heat().catch((error) => fill($("#figures"), `There is no map. ${error.message}`));
    if (item !== this.item || !isPressed($("#toggle-heat"))) return;
    this.viewer.heat = heat;
    this.viewer.redraw();
  }
}
