// The Review screen: going through the queue, and giving verdicts.

import * as address from "./address.js";
import { act, get } from "./api.js";
import { $, count, fill, tell } from "./dom.js";
import { Drafts } from "./drafts.js";
import { Form } from "./form.js";
import * as items from "./items.js";
import { List } from "./list.js";
import { Marks } from "./marks.js";
import { Saving } from "./saving.js";
import { Stage } from "./stage.js";
import { drawTally, explainEmptiness } from "./summary.js";
import { labelOf } from "./words.js";

const AHEAD = 3;
const BUTTONS = { good: "#good", bad: "#bad", skip: "#skip", deleted: "#delete" }; // by the label that each gives
const HASTY = "That press came too soon after the picture changed, and did not count.";
const UNSENT = "A mark on this slide is not saved yet. Wait for that, or discard it.";

function outcome({ name, said, undoes, verdict }) {
  if (undoes) return `Undone: ${name}${["good", "bad"].includes(verdict?.label) ? ` is ${labelOf(verdict)} again` : ""}`;
  if (verdict.label !== said.label) return `Still ${labelOf(verdict)}: ${name}`;
  return `${{ skip: "Skipped", deleted: "Deleted" }[said.label] ?? `Saved as ${labelOf(verdict)}`}: ${name}`;
}

export class ReviewScreen {
  #underWay = 0; // how many of the user's actions have not ended
  // The verdict that the current item had when it came up. Only that one is replaced without a warning.
  #seen = {};
  #drawnOn = null; // the key of the slide or the outline that was on show when a mark was drawn
  #lastDrawn = null; // that mark's request

  constructor(queue) {
    const onEdit = () => this.#drawEdits();
    this.queue = queue;
    this.drafts = new Drafts(queue);
    this.saving = new Saving(queue, this.drafts);
    this.marks = new Marks(queue);
    this.form = new Form(queue, this.drafts, { onEdit, onKind: (kind) => this.judge("bad", kind) });
    this.stage = new Stage(queue, this.drafts, this.marks, {
      onChoose: (key) => this.#go(() => this.#stayAndGoTo(key)),
      onBox: (box) => this.form.addBox(box),
      onMark: (...drawn) => this.#mark(...drawn),
      onEdit,
      onSeen: () => this.#drawControls(),
    });
    this.list = new List(queue, this.drafts, { onChoose: (key) => this.goTo(key), onFilter: (filters) => this.filter(filters) });
    for (const [label, selector] of Object.entries(BUTTONS)) $(selector).onclick = () => this.judge(label);
    $("#unsent button").onclick = () => this.#go(() => this.marks.discard());
    $("#undo").onclick = $("#undo-last").onclick = () => this.#act(() => this.#undo());
    $("#show-skipped").onclick = () => this.filter({ verdict: "skip" });
  }

  goTo(key) {
    this.#go(() => this.queue.goTo(key));
  }

  move(by) {
    this.#go(() => this.queue.move(by));
  }

  filter(filters) {
    this.#go(() => this.queue.setFilters(filters));
  }

  /** As the address says. */
  show(filters, key, spot) {
    const { queue } = this;
    return this.#go(() => {
      const isSame = Object.keys(filters).every((name) => filters[name] === queue.filters[name]);
      if (!isSame) queue.setFilters(filters);
      if (key !== queue.current?.key) queue.goTo(key);
      this.stage.spot = { key, ...spot };
    });
  }

  #go(change) {
    return this.#act(() => {
      change();
      this.#drawnOn = null;
      return this.draw({ follow: true, filters: true });
    });
  }

  async #act(work) {
    this.#underWay += 1;
    $("#hasty").hidden = true;
    this.#drawControls();
    await act(work);
    this.#underWay -= 1;
    this.#drawControls();
  }

  /** A verdict is never put off until later, for it could then fall on an image that nobody has seen. */
  get #canJudge() {
    const isWaiting = this.#underWay || this.saving.pending || this.#hasUnsentMarks;
    return !isWaiting && this.stage.isSeen && this.stage.key === this.queue.current?.key;
  }

  get #hasUnsentMarks() {
    return this.marks.on(this.queue.current?.slide).length > 0;
  }

  get #isCutOff() {
    return (Boolean(this.saving.pending) || this.#hasUnsentMarks) && !this.#underWay;
  }

  /** The page goes on only once the server has the verdict on its disk. */
  judge(label, kind) {
    const { queue, stage } = this;
    if (stage.key && stage.drawing.polygon.length) {
      $("#kind").blur();
      return label === "bad" ? stage.drawing.finish(kind) : tell($("#hasty"), "Finish the polygon first, or discard it.");
    }
    if (!this.#canJudge) return tell($("#hasty"), !this.#isCutOff ? HASTY : this.#hasUnsentMarks ? UNSENT : "");
    const row = queue.current;
    const { key } = row;
    const record = this.drafts.recordOf(key);
    const said = { key, label, kind: kind ?? record.kind, boxes: record.boxes, replaces: this.#seen.id };
    const isShown = Boolean(stage.item);
    $("#kind").blur();
    this.#act(() => {
      if (!isShown && label !== "skip") throw new Error("This cannot be shown, so it cannot be judged. Skip it.");
      return this.#settle(this.saving.judge(row, said), { advances: true });
    });
  }

  /** For a verdict that another screen shows. */
  correct({ key, name, said }, label) {
    return this.#act(() => this.#settle(this.saving.judge({ name, slide: said.slide }, { key, label, replaces: said.id })));
  }

  /** A new mark is a lesion, and takes any class that has been typed. `key` is then its slide's. */
  #mark(key, corners, kind) {
    const { slide, is_mark } = this.stage.item;
    const shown = this.stage.key ?? slide;
    if (key === slide) {
      if (!is_mark) this.#drawnOn = shown;
      kind ??= this.drafts.get(shown)?.kind;
      this.drafts.setKind(shown, undefined);
    }
    this.#lastDrawn = this.marks.add({ slide, key, corners, kind, from: key === slide ? shown : key });
    this.#drawEdits();
    this.#act(() => this.#sendMarks());
  }

  /** The mark that was just drawn comes on show, so that the next key is about it and not about an outline. */
  async #sendMarks() {
    const { queue } = this;
    try {
      for await (const { verdict, drawn, slide, from } of this.marks.send()) {
        queue.note(verdict.key, verdict);
        const isNew = drawn.key === slide;
        this.saving.remember(verdict, { name: isNew ? "the new mark" : "the mark", slide, from });
        await this.#fetchRegions();
        if (isNew && drawn.request === this.#lastDrawn && queue.current?.slide === slide) this.#stayAndGoTo(verdict.key);
        fill($("#saved"), isNew ? "Saved as lesion: the new mark" : "Saved: the change to the mark");
        this.#seen = {};
        await this.draw({ follow: true });
      }
    } finally {
      this.#drawEdits();
    }
  }

  /** From a mark to what was on show when it was drawn, or else to its slide. */
  leaveMark() {
    if (this.stage.item?.is_mark) this.#go(() => this.#goBack(this.stage.item.slide));
  }

  #goBack(slide, key = this.#drawnOn) {
    this.#drawnOn = null;
    if (key !== slide && key?.startsWith(slide) && this.queue.has(key)) this.queue.goTo(key);
    else this.#stayAndGoTo(slide);
  }

  #stayAndGoTo(key) {
    this.stage.staysFor = key;
    this.queue.goTo(key);
  }

  async #fetchRegions() {
    this.queue.update({ rows: await get("queue") });
    this.forgetFacts();
  }

  async #undo() {
    const { last } = this.saving;
    if (this.stage.key && this.stage.drawing.polygon.length) return this.stage.drawing.removeCorner();
    if (this.#hasUnsentMarks) throw new Error(UNSENT);
    if (!last) return fill($("#saved"), "Nothing to undo in this tab");
    const undoing = this.saving.undo();
    if (!last.slide || this.queue.has(last.from)) this.queue.goTo(last.from);
    await this.#settle(undoing);
  }

  /** Sends what had no answer. The image stays, since the user may be about to judge it again. */
  async resend() {
    if (this.saving.pending) await this.#settle(this.saving.send(this.queue));
    if (this.marks.hasUnsent) await this.#sendMarks();
  }

  async #settle(sending, { advances = false } = {}) {
    const { queue } = this;
    const done = await sending.catch(async (error) => {
      fill($("#saved"));
      if (error.status === 409) queue.update({ verdicts: await get("verdicts") });
      this.#seen = {};
      await this.draw({ follow: true });
      throw error;
    });
    fill($("#saved"), done ? outcome(done) : null);
    if (done) {
      this.#seen = {};
      await this.#goOn(done, advances && queue.current?.key === done.said.key);
    }
    await this.draw({ follow: true });
  }

  async #goOn({ slide, said, undoes }, advances) {
    const { queue } = this;
    if (undoes?.slide || said?.label === "deleted") {
      await this.#fetchRegions();
      this.#goBack(undoes?.slide ?? slide, undoes?.from);
    } else if (advances && queue.current.reason === "marked" && this.#drawnOn?.startsWith(slide)) this.#goBack(slide);
    else if (advances) queue.advance();
    else queue.update({});
  }

  /** For when a slide's verdicts have changed. */
  forgetFacts() {
    items.forgetFacts();
    this.stage.isStale = true;
  }

  /** For when the model has changed, or the connection was lost. */
  forgetItems() {
    items.forgetAll();
    this.list.forget();
    this.stage.isStale = true;
  }

  async draw({ follow = false, filters = false } = {}) {
    const { queue, stage } = this;
    const row = queue.current;
    address.write({ ...queue.filters, key: queue.wanted ?? row?.key ?? "" });
    if (filters) this.list.drawFilters();
    this.list.draw(follow);
    drawTally(queue);
    $("#undo-last").hidden = !this.saving.last;
    $("#stage").hidden = !row;
    $("#empty").hidden = Boolean(row);
    if (row?.key !== this.#seen.key) this.#seen = { key: row?.key, id: queue.verdicts.get(row?.key)?.id };
    if (!row) explainEmptiness(queue);
    if (!row || $("#review").hidden) {
      stage.leave(); // a hidden canvas has no size to fit a region to
      return this.#drawEdits();
    }
    if (row.key === stage.key && !stage.isStale) return this.#drawEdits();
    if (row.key !== stage.key) this.form.draw(null);
    await stage.show(row).finally(() => this.#drawEdits());
    for (const next of queue.shown.slice(queue.place + 1, queue.place + 1 + AHEAD)) items.load(next.key);
  }

  #drawEdits() {
    this.form.draw(this.stage.key);
    this.stage.draw();
    this.list.draw(false);
    this.#drawDrafts();
    this.#drawControls();
  }

  /** A link to what has been left unsaved on other images and slides. */
  #drawDrafts() {
    const { queue } = this;
    const unclosed = [...this.marks.polygons.keys()].filter((key) => key !== this.stage.item?.slide || !this.stage.key);
    const others = [...unclosed.filter((key) => queue.has(key)), ...this.drafts.keys().filter((key) => key !== this.stage.key)];
    const isOfASlide = others.length && queue.rows.find((row) => row.key === others[0]).slide;
    const what = isOfASlide ? `${count(others.length, "place")} with a polygon or a class` : `${count(others.length, "image")} with a box or a kind`;
    tell($("#drafts"), others.length ? `${what} that is not saved` : "");
    $("#drafts").href = `#review/${others[0]}`;
  }

  #drawControls() {
    for (const selector of Object.values(BUTTONS)) $(selector).ariaDisabled = String(!this.#canJudge);
    $("#kind").readOnly = !this.stage.key || this.#underWay > 0; // what is typed between two images belongs to neither
    $("#controls").classList.toggle("waiting", this.#isCutOff);
  }
}
