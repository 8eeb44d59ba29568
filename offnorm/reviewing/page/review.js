// The Review screen: going through the queue, and giving verdicts.

import { act, call, get } from "./api.js";
import { $, element, fill, number } from "./dom.js";
import * as items from "./items.js";
import { List } from "./list.js";
import { Stage } from "./stage.js";

const AHEAD = 3;
const SAVED = { good: "Saved as good", bad: "Saved as bad", skip: "Skipped" };

export class ReviewScreen {
  isScoring = true;
  // This tab's verdicts, for undoing. They outlast a reload.
  #given = JSON.parse(sessionStorage.getItem("given") ?? "[]");
  // The id of the verdict that the current item had when it came up. Only that one is replaced without a warning.
  #seen;

  constructor(queue) {
    const choose = (key) => this.goTo(key);
    this.queue = queue;
    this.stage = new Stage(queue, choose);
    this.list = new List(queue, { onChoose: choose, onFilter: (filters) => this.#go(() => queue.setFilters(filters)) });
    for (const label of Object.keys(SAVED)) $(`#${label}`).onclick = () => this.judge(label);
    $("#undo").onclick = $("#empty button").onclick = () => act(() => this.#undo());
  }

  goTo(key) {
    this.#go(() => this.queue.goTo(key));
  }

  move(by) {
    this.#go(() => this.queue.move(by));
  }

  #go(change) {
    act(() => {
      change();
      return this.draw({ follow: true });
    });
  }

  /** The page goes on only once the server has the verdict on its disk. */
  judge(label, kind = $("#kind").value) {
    $("#kind").value = "";
    $("#kind").blur();
    act(async () => {
      const { queue, stage } = this;
      const row = queue.current;
      if (!row) return;
      if (!stage.item && label !== "skip") throw new Error("This cannot be shown, so it cannot be judged. Skip it.");
      const said = { key: row.key, label, kind, box: stage.viewer.box, replaces: this.#seen };
      const verdict = await call("POST", "verdicts", said).catch(async (error) => {
        $("#kind").value ||= kind;
        if (error.status === 409) {
          await this.#fetchAgain({ verdicts: get("verdicts") });
          this.#noteSeen();
        }
        throw error;
      });
      queue.verdicts.set(verdict.key, verdict);
      if (verdict.label === label) {
        this.#remember([...this.#given, { id: verdict.id, key: verdict.key, from: row.key }]);
        fill($("#saved"), `${SAVED[label]}: ${row.name}`);
      }
      if (verdict.key !== row.key) return this.#fetchAgain({ rows: get("queue") }); // a box on a slide is a new region
      queue.advance();
      this.#noteSeen();
      await this.draw({ follow: true });
    });
  }

  async #undo() {
    const last = this.#given.at(-1);
    if (!last) return fill($("#saved"), "Nothing to undo in this tab");
    await call("DELETE", `verdicts/${last.id}?key=${last.key}`);
    this.#remember(this.#given.slice(0, -1));
    this.queue.update({ verdicts: await get("verdicts") });
    this.queue.goTo(last.from);
    this.#noteSeen();
    fill($("#saved"), "Undone");
    await (last.from === last.key ? this.draw({ follow: true }) : this.#fetchAgain({ rows: get("queue") }));
  }

  #noteSeen() {
    this.#seen = this.queue.verdicts.get(this.queue.current?.key)?.id;
  }

  #remember(given) {
    this.#given = given;
    sessionStorage.setItem("given", JSON.stringify(given.slice(-1000)));
  }

  async #fetchAgain({ rows, verdicts }) {
    this.queue.update({ rows: await rows, verdicts: await verdicts });
    if (rows) this.forgetItems();
    await this.draw({ filters: Boolean(rows) });
  }

  /** For when the model or a slide's regions have changed. */
  forgetItems() {
    items.forgetAll();
    this.stage.key = null;
  }

  async draw({ follow = false, filters = false } = {}) {
    const { queue, stage } = this;
    const row = queue.current;
    if (filters) this.list.drawFilters();
    this.list.draw(follow);
    $("#tally").textContent = `${number(queue.count("good"))} good, ${number(queue.count("bad"))} bad`;
    $("#stage").hidden = !row;
    $("#empty").hidden = Boolean(row);
    this.#drawKinds();
    if (!row) {
      stage.key = null;
      return this.#explainEmptiness();
    }
    if (row.key === stage.key) return stage.draw();
    if ($("#review").hidden) return; // a hidden canvas has no size to fit a region to
    this.#noteSeen();
    await stage.show(row);
    for (const next of queue.shown.slice(queue.place + 1, queue.place + 1 + AHEAD)) items.load(next.key);
  }

  #drawKinds() {
    const kinds = this.queue.kinds().slice(0, 9);
    const chip = (kind, at) => {
      const properties = { title: `Bad: ${kind}`, onclick: () => this.judge("bad", kind) };
      return element("button", properties, element("kbd", {}, `${at + 1}`), ` ${kind}`);
    };
    fill($("#kinds"), kinds.map(chip));
  }

  #explainEmptiness() {
    const { rows, filters } = this.queue;
    const isUnfiltered = filters.verdict === "todo" && !filters.product && !filters.folder;
    let words = ["Nothing matches", "No image or region fits these filters. Choose others."];
    if (this.isScoring && (isUnfiltered || !rows.length)) {
      words = ["Scoring…", "Images appear here as they are scored, and you can begin with the first."];
    } else if (!rows.length) {
      words = ["Nothing to review", "No image could be scored. See any message above, and run offnorm review on other files."];
    } else if (isUnfiltered) {
      words = ["All done", "Open Learn to teach the model, or choose another filter to look again."];
    }
    $("#empty button").hidden = !this.#given.length;
    [$("#empty h2").textContent, $("#empty p").textContent] = words;
  }
}
