// The Review screen: going through the queue, and giving verdicts.

import * as address from "./address.js";
import { act, get } from "./api.js";
import { $, count, fill, number, tell } from "./dom.js";
import { Drafts } from "./drafts.js";
import { Form } from "./form.js";
import * as items from "./items.js";
import { List } from "./list.js";
import { Saving } from "./saving.js";
import { Stage } from "./stage.js";

const AHEAD = 3;
const SAVED = { good: "Saved as good", bad: "Saved as bad", skip: "Skipped" };

export class ReviewScreen {
  #underWay = 0; // how many of the user's actions have not ended
  // The verdict that the current item had when it came up. Only that one is replaced without a warning.
  #seen = {};

  constructor(queue) {
    const choose = (key) => this.goTo(key);
    this.queue = queue;
    this.drafts = new Drafts(queue);
    this.saving = new Saving(queue, this.drafts);
    this.form = new Form(queue, this.drafts, { onEdit: () => this.#drawEdits(), onKind: (kind) => this.judge("bad", kind) });
    this.stage = new Stage(queue, this.drafts, {
      onChoose: choose,
      onBox: (box) => this.form.addBox(box, this.stage.item.type === "slide"),
      onSeen: () => this.#drawControls(),
    });
    this.list = new List(queue, this.drafts, { onChoose: choose, onFilter: (filters) => this.filter(filters) });
    for (const label of Object.keys(SAVED)) $(`#${label}`).onclick = () => this.judge(label);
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
  show(filters, key) {
    const { queue } = this;
    return this.#go(() => {
      const isSame = Object.keys(filters).every((name) => filters[name] === queue.filters[name]);
      if (!isSame) queue.setFilters(filters);
      if (key !== queue.current?.key) queue.goTo(key);
    });
  }

  #go(change) {
    return this.#act(() => {
      change();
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
    return !this.#underWay && !this.saving.pending && this.stage.isSeen && this.stage.key === this.queue.current?.key;
  }

  get #isCutOff() {
    return Boolean(this.saving.pending) && !this.#underWay;
  }

  /** The page goes on only once the server has the verdict on its disk. */
  judge(label, kind) {
    if (!this.#canJudge) {
      $("#hasty").hidden = this.#isCutOff;
      return;
    }
    const { queue, stage } = this;
    const { key, name } = queue.current;
    const record = this.drafts.recordOf(key);
    const said = { key, label, kind: kind ?? record.kind, boxes: record.boxes, replaces: this.#seen.id };
    const isShown = Boolean(stage.item);
    $("#kind").blur();
    this.#act(() => {
      if (!isShown && label !== "skip") throw new Error("This cannot be shown, so it cannot be judged. Skip it.");
      return this.#settle(this.saving.judge(name, said), { advances: true });
    });
  }

  /** For a verdict that another screen shows. */
  correct({ key, name, said }, label) {
    return this.#act(() => this.#settle(this.saving.judge(name, { key, label, replaces: said.id })));
  }

  async #undo() {
    const { last } = this.saving;
    if (!last) return fill($("#saved"), "Nothing to undo in this tab");
    const undoing = this.saving.undo();
    this.queue.goTo(last.from);
    await this.#settle(undoing);
  }

  /** Sends a change that had no answer. The image stays, since the user may be about to judge it again. */
  async resend() {
    if (this.saving.pending) await this.#settle(this.saving.send(this.queue));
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
    if (done) {
      const { name, said, undoes, verdict } = done;
      const again = verdict && verdict.label !== "skip" ? ` is ${verdict.label} again` : "";
      if (undoes) fill($("#saved"), `Undone: ${name}${again}`);
      else fill($("#saved"), verdict.label === said.label ? `${SAVED[said.label]}: ${name}` : `Still ${verdict.label}: ${name}`);
      this.#seen = {};
      const isOfABox = undoes ? undoes.from !== undoes.key : verdict.key !== said.key; // on a slide, a box is a region
      if (isOfABox) {
        queue.update({ rows: await get("queue") });
        this.forgetItems();
      } else if (advances && queue.current?.key === said.key) queue.advance();
      else queue.update({});
    } else fill($("#saved"));
    await this.draw({ follow: true });
  }

  /** For when the model or a slide's regions have changed, or the connection was lost. */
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
    const skipped = queue.count("skip") ? `, ${number(queue.count("skip"))} skipped` : "";
    $("#tally").textContent = `${number(queue.count("good"))} good, ${number(queue.count("bad"))} bad${skipped}`;
    $("#stage").hidden = !row;
    $("#empty").hidden = Boolean(row);
    if (row?.key !== this.#seen.key) this.#seen = { key: row?.key, id: queue.verdicts.get(row?.key)?.id };
    if (!row) this.#explainEmptiness();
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
    const others = this.drafts.keys().filter((key) => key !== this.stage.key);
    tell($("#drafts"), others.length ? `${count(others.length, "image")} with a box or a kind that is not saved` : "");
    $("#drafts").href = `#review/${others[0]}`;
    this.#drawControls();
  }

  #drawControls() {
    for (const label of Object.keys(SAVED)) $(`#${label}`).ariaDisabled = String(!this.#canJudge);
    $("#kind").readOnly = !this.stage.key || this.#underWay > 0; // what is typed between two images belongs to neither
    $("#controls").classList.toggle("waiting", this.#isCutOff);
  }

  #explainEmptiness() {
    const { rows, filters, isScoring, wanted, verdicts } = this.queue;
    const isUnfiltered = filters.verdict === "todo" && !filters.product && !filters.folder;
    const skipped = rows.filter((row) => verdicts.get(row.key)?.label === "skip").length;
    let words = ["Nothing matches", "No image or region fits these filters. Choose others."];
    if (!this.queue.isLoaded) {
      words = ["Loading…", ""];
    } else if (wanted) {
      words = ["Scoring…", "The image that you were at comes back once it is scored. You can choose another from the list."];
    } else if (isScoring && (isUnfiltered || !rows.length)) {
      words = ["Scoring…", "Images appear here as they are scored, and you can begin with the first."];
    } else if (!rows.length) {
      words = ["Nothing to review", "No image could be scored. See any message above, and run offnorm review on other files."];
    } else if (isUnfiltered) {
      const heading = skipped ? `All done, except ${number(skipped)} that you skipped` : "All done";
      words = [heading, "Open Learn to teach the model, or choose another filter to look again."];
    }
    $("#undo-last").hidden = !this.saving.last;
    $("#show-skipped").hidden = !skipped || !isUnfiltered;
    [$("#empty h2").textContent, $("#empty p").textContent] = words;
  }
}
