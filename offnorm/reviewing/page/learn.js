// The Learn screen: making a model from the verdicts, deciding on it, and bringing back an earlier one.

import { act, call, get } from "./api.js";
import { $, button, cards, count, element, fill, number, paragraph, showActivity, table, untouched } from "./dom.js";
import { labelOf, saying as inWords, wordsFor } from "./words.js";

const OPPOSITE = { good: "bad", bad: "good" };

const buttons = (...all) => element("div.buttons", {}, all);
const heading = (text) => element("h2", {}, text);
const warning = (text) => paragraph(text, ".note.warning");
const saying = (said) => (said ? `you said ${inWords(said)}` : "not judged");

export class LearnScreen {
  #drawn = "";

  /** `refresh` fetches the review's state at once, and `correct` gives a judged image another label. */
  constructor(queue, { refresh, correct }) {
    Object.assign(this, { queue, refresh, correct });
  }

  async draw(state) {
    const view = await get("learning").finally(untouched);
    const named = (label) => this.queue.vocabularies().map((words) => words[label]).join(" or ");
    const judged = ["good", "bad"].map((label) => `${number(this.queue.count(label))} ${named(label)}`).join(" and ");
    // Drawing the same again would take the focus from a button.
    const facts = JSON.stringify([view, judged]);
    if (facts !== this.#drawn) {
      this.#drawn = facts;
      fill($("#lesson"), this.#lesson(view, judged));
      fill($("#models"), this.#models(view));
    }
    if (view.stage === "working") showActivity($("#lesson progress"), $("#lesson span"), state.activity ?? { job: "learning" });
  }

  #button(text, method, path, classes) {
    return button(text, () => act(() => call(method, path)).then(this.refresh), classes);
  }

  #learnButton(view, text = "Learn") {
    return Object.assign(this.#button(text, "POST", "learning", ".solid"), { disabled: Boolean(view.too_few) });
  }

  #lesson(view, judged) {
    if (view.why_not) return [warning(view.why_not), paragraph("Your verdicts still count: export them, and train with them.")];
    if (view.stage === "working") return this.#working(view);
    if (view.stage === "doubts") return this.#doubts(view);
    if (view.stage === "ready") return this.#proposal(view.proposal, view.line);
    return this.#start(view, judged);
  }

  #start(view, judged) {
    const { outdated } = view.versions.find((version) => version.in_use);
    const misled = `The model in use learned from ${count(outdated, "verdict")} that you have since changed or undone.`;
    const ended = {
      outdated: `The new model can no longer be accepted. ${view.reason}`,
      declined: `There is no new model to accept. ${view.reason}`,
    }[view.stage];
    return [
      outdated ? warning(`${misled} Learn again, or bring back an earlier model.`) : null,
      ended ? warning(ended) : null,
      paragraph(`You have judged ${judged}.${view.is_learned ? " The model in use has learned from all of them." : ""}`),
      view.too_few ? warning(view.too_few) : view.advice.map((line) => paragraph(line)),
      paragraph("Learning makes a new model from all your verdicts, and shows what it would change. The model in use stays until you accept the new one."),
      buttons(
        this.#learnButton(view, view.stage === "none" ? "Learn" : "Learn again"),
        view.stage === "none" ? null : this.#button("Dismiss", "DELETE", "learning"),
      ),
    ];
  }

  #working(view) {
    return [
      element("p", {}, element("progress"), " ", element("span")),
      view.changed_meanwhile
        ? warning(`${view.changed_meanwhile} You will not be able to accept this model.`)
        : paragraph("It learns from the verdicts as they are now. If you give or change one, you will have to learn again."),
      buttons(view.changed_meanwhile ? this.#learnButton(view, "Learn again") : null, this.#button("Stop", "DELETE", "learning")),
    ];
  }

  #doubts(view) {
    const open = view.doubts.filter((doubt) => !doubt.is_settled).length;
    const goOn = this.#learnButton(view);
    goOn.disabled ||= open > 0;
    return [
      open
        ? warning(`Nothing has been learned yet. Look at ${count(open, "verdict")} again first: a wrong one would teach the model to pass bad parts.`)
        : paragraph("Every question is answered.", ".note"),
      view.doubts.map((doubt) => this.#doubt(doubt)),
      view.too_few ? warning(view.too_few) : null,
      buttons(goOn, this.#button("Not now", "DELETE", "learning")),
    ];
  }

  #doubt(doubt) {
    const { said, reason, like, is_settled } = doubt;
    const change = () => this.correct(doubt, OPPOSITE[said.label]).then(this.refresh);
    const answer = is_settled
      ? element("p", {}, element("span.badge", {}, "Answered"), ` Now ${saying(said)}.`)
      : buttons(
          button(`No, it is ${wordsFor(said)[OPPOSITE[said.label]]}`, change),
          this.#button(`Yes, it is ${labelOf(said)}`, "POST", `verdicts/${said.id}/check`),
        );
    const question = element("div", {}, paragraph(reason), is_settled ? null : element("b", {}, `Is it really ${labelOf(said)}?`), answer);
    return element("section.doubt", {}, portrait(doubt), like ? portrait(like) : null, question);
  }

  #proposal({ id, notes, compared, is_sample, changed, changes, passed_bad, estimate }, line) {
    const describe = ({ said, flagged }) => {
      const now = `now ${flagged ? "flagged" : "passes"}`;
      if (!said) return [saying(said), element("span.tag", {}, now)];
      const isRight = flagged === (said.label === "bad");
      return [saying(said), element(`span.tag.${isRight ? "good" : "bad"}`, {}, `${now}: ${isRight ? "better" : "worse"}`)];
    };
    const worse = changes.filter(({ said, flagged }) => said && flagged !== (said.label === "bad")).length;
    const share = ([wrong, of]) => (of ? `${number(wrong)} of ${number(of)}` : "not known");
    const row = (title, label) => [title, share(estimate[label].in_use), share(estimate[label].proposed)];
    const which = is_sample ? `${count(compared, "image")} of this review, with all that you judged` : `this review's ${count(compared, "image")}`;
    return [
      notes.map((note) => paragraph(note)),
      worse ? warning(`The new model is wrong about ${count(worse, "judged image")} that the model in use gets right.`) : null,
      buttons(
        this.#button(line ? "Accept, and release to the line" : "Accept the new model", "POST", `models/${id}/accept`, ".solid"),
        this.#button("Keep the model in use", "DELETE", "learning"),
      ),
      element(
        "section",
        { id: "changes" },
        heading(changed ? `What changes: ${count(changed, "image")}` : "What changes: no image"),
        paragraph(compared ? `The model in use and the new one have both scored ${which}.` : "Slides are not compared.", ".small"),
        changed > changes.length ? paragraph(`These are the ${changes.length} that matter most.`, ".small") : null,
        cards(changes, describe),
      ),
      passed_bad.length
        ? element("section", { id: "passed-bad" }, heading(`Judged bad, and passed by the new model: ${number(passed_bad.length)}`), cards(passed_bad, ({ said }) => [saying(said)]))
        : null,
      element(
        "section",
        { id: "estimate" },
        heading("What to expect on new images"),
        table(["On images like those you judged", "The model in use", "The new model"], [row("Good parts rejected", "good"), row("Bad parts missed", "bad")]),
        paragraph("This is an estimate. Each judged image was scored as if the model had not learned from that one.", ".small"),
      ),
    ];
  }

  #models({ versions, installed, line }) {
    const row = (version) => [
      element(
        "span",
        {},
        version.origin ? `Yours, from ${version.origin}` : `Learned from ${count(version.verdicts, "verdict")}`,
        version.outdated ? `, of which ${number(version.outdated)} changed since` : null,
      ),
      new Date(version.time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" }),
      version.id.slice(0, 8),
      element(
        "span",
        {},
        version.in_use
          ? element("span.badge.good", {}, "in use")
          : Object.assign(this.#button("Bring back", "POST", `models/${version.id}/use`), { disabled: !version.available }),
        version.id === line?.served ? [" ", element("span.badge", {}, "on the line")] : null,
      ),
    ];
    const place = installed && element("p", {}, "The model in use is in ", code(installed), ". Give that folder to any offnorm command.");
    const inUse = versions.find((version) => version.in_use);
    return [table(["Model", "Added", "Id", ""], versions.map(row).reverse()), place, heading("The line"), this.#line(line, inUse)];
  }

  #line(line, inUse) {
    const about = (...words) => element("p", { id: "line" }, words);
    if (!line) {
      return about("To have an accepted model tested and written as ONNX where the light runtime finds it, start the review with ", code("--release FOLDER"), ".");
    }
    if (line.is_releasing) return about("The model in use is being tested, and written to ", code(line.folder), "…");
    if (line.served === inUse.id) {
      return [about("The model in use is the newest version in ", code(line.folder), "."), line.result ? paragraph(line.result, ".small") : null];
    }
    return [
      about("The model in use is not the newest version in ", code(line.folder), "."),
      buttons(this.#button("Release the model in use", "POST", "release")),
    ];
  }
}

const code = (text) => element("code", {}, text);

/** A judged image, large enough to judge again. `box` is in shares of its sides. */
function portrait({ key, name, is_image, said, box }) {
  const picture = element("img", { src: `api/items/${key}/${is_image ? "picture" : "thumbnail"}`, alt: name });
  const spot = box ? element("span.spot") : null;
  box?.forEach((share, at) => (spot.style[["left", "top", "width", "height"][at]] = `${100 * share}%`));
  const captions = [name, saying(said)].map((text) => element("figcaption", {}, text));
  return element("figure", {}, element("a", { href: `#review/${key}` }, picture, spot), captions);
}
