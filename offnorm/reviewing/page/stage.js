// The current item: its picture, the most similar good image, and what the model says of it.

import { $, fill, isPressed, press } from "./dom.js";
import * as gestures from "./gestures.js";
import * as items from "./items.js";
import { View, Viewer } from "./viewer.js";

const COLOURS = { good: "#4cd964", bad: "#ff5a47", other: "#00ffff" };
const PATIENCE_MS = 150;
const SEEING_MS = 300; // nobody judges a picture sooner, so a press within that time was meant for the one before

export class Stage {
  key = null; // of the item that is on show, or failed to load
  item = null;
  isSeen = false; // whether it has been on show for long enough to judge
  isStale = false; // whether it is to be fetched again
  #seeing;

  constructor(queue, drafts, { onChoose, onBox, onSeen }) {
    const view = new View();
    Object.assign(this, { queue, drafts, onSeen });
    this.viewer = new Viewer($("#picture"), view);
    this.beside = new Viewer($("#similar canvas"), view);
    gestures.listen(this.beside);
    gestures.listen(this.viewer, {
      isBoxing: (event) => (event.shiftKey || this.isBoxing) && this.item?.type !== "region",
      onBox: (box) => {
        this.setBoxing(false);
        onBox(box);
      },
      onClick: (point) => {
        const key = this.viewer.outlineAt(point)?.key;
        if (key && key !== this.key) onChoose(key);
      },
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
    $("#picture").classList.toggle("boxing", isOn);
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
    const waiting = !isSame && setTimeout(() => this.#clear(row, "Loading…"), PATIENCE_MS);
    this.isStale = false;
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
    if (!isSame) viewer.fit(item.bounds);
    beside.redraw();
    this.draw();
  }

  #clear(row, words) {
    this.item = this.viewer.scene = this.beside.scene = null;
    this.viewer.fit();
    for (const selector of ["#answer", "#figures", "#similar figcaption"]) fill($(selector));
    fill($("#path"), row.name);
    fill($("#words"), words);
  }

  #describe() {
    const { type, path, answer, words, figures, similar, similarScene, slide } = this.item;
    const name = path.split("/").at(-1);
    Object.assign($("#path"), { textContent: path.split("/").slice(-3).join("/"), title: path });
    Object.assign($("#answer"), { textContent: `${answer}.`, className: answer.toLowerCase() });
    fill($("#words"), words);
    fill($("#figures"), figures);
    $("#similar").hidden = type !== "image";
    const caption = similarScene
      ? `Most similar good image (${similar.source}): ${similar.name}`
      : "No good image is known yet. Judge one good.";
    fill($("#similar figcaption"), caption);
    $("#box").disabled = type === "region";
    const download = `${name.replace(/\.[^.]*$/, "")}.geojson`;
    Object.assign($("#geojson"), { hidden: !slide, href: `api/items/${slide}/confirmed.geojson`, download });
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
      width: outline.key === this.key ? 4 : 1.5,
    }));
    if (isPressed($("#toggle-heat"))) this.#addHeat(item);
    else viewer.heat = null;
    viewer.redraw();
  }

  async #addHeat(item) {
    const heat = await item.heat().catch((error) => fill($("#figures"), `There is no map. ${error.message}`));
    if (item !== this.item || !isPressed($("#toggle-heat"))) return;
    this.viewer.heat = heat;
    this.viewer.redraw();
  }
}
