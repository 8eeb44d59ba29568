// The current item: its picture, the most similar good image, and what the model says of it.

import { $, element, fill, isPressed, press } from "./dom.js";
import * as gestures from "./gestures.js";
import * as items from "./items.js";
import { View, Viewer } from "./viewer.js";

const COLOURS = { good: "#4cd964", bad: "#ff5a47", other: "#00ffff" };
const PATIENCE_MS = 150;

export class Stage {
  key = null; // of the item that is on show, or failed to load
  item = null;

  constructor(queue, onChoose) {
    const view = new View();
    this.queue = queue;
    this.viewer = new Viewer($("#picture"), view);
    this.beside = new Viewer($("#similar canvas"), view);
    gestures.listen(this.beside);
    gestures.listen(this.viewer, {
      isBoxing: (event) => (event.shiftKey || isPressed($("#box"))) && this.item?.type !== "region",
      onBox: () => this.setBoxing(false),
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
    $("#box").onclick = () => this.setBoxing(!isPressed($("#box")));
    new ResizeObserver(() => this.#arrange()).observe($("#pictures"));
  }

  setBoxing(isOn) {
    press($("#box"), isOn);
    $("#picture").classList.toggle("boxing", isOn);
  }

  removeBox() {
    this.setBoxing(false);
    this.viewer.box = null;
    this.viewer.redraw();
  }

  /** Throws the reason if it cannot be shown. It can then still be skipped. */
  async show(row) {
    const waiting = setTimeout(() => this.#clear(row, "Loading…"), PATIENCE_MS);
    const before = this.item;
    try {
      this.item = await items.load(row.key);
    } catch (error) {
      this.#clear(row, "This cannot be shown.");
      throw error;
    } finally {
      clearTimeout(waiting);
      this.key = row.key;
    }
    const { item, viewer, beside } = this;
    viewer.scene = item.scene;
    viewer.box = this.queue.verdicts.get(row.key)?.box ?? null;
    beside.scene = item.similarScene;
    if (item.scene !== before?.scene) viewer.heat = null;
    this.#describe();
    this.#arrange();
    // A slide that is shown again, with a new box on it, keeps its place.
    if (item.type !== "slide" || before?.type !== "slide" || item.slide !== before.slide) viewer.fit(item.bounds);
    this.draw();
  }

  #clear(row, words) {
    this.item = this.viewer.scene = this.beside.scene = null;
    this.viewer.fit();
    for (const selector of ["#answer", "#figures", "#standing", "#similar figcaption"]) fill($(selector));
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
    Object.assign($("#similar figcaption"), { textContent: caption, title: caption });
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

  /** After a change of the verdicts, or of what is switched on. */
  draw() {
    const { item, viewer, queue } = this;
    if (!item) return;
    const verdict = queue.verdicts.get(this.key);
    const said = verdict && verdict.label !== "skip" && `You said ${verdict.label}${verdict.kind && `: ${verdict.kind}`}`;
    fill($("#standing"), said ? element(`span.badge.${verdict.label}`, {}, said) : null);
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
