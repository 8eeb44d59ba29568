// The Learn screen: making a model from the verdicts, deciding on it, and bringing back an earlier one.

import { act, call, get } from "./api.js";
import { $, button, cards, count, element, fill, number, paragraph, showActivity, table } from "./dom.js";

const ENOUGH = 10; // of each verdict

export class LearnScreen {
  #drawn = "";

  /** `refresh` fetches the review's state at once. */
  constructor(queue, refresh) {
    Object.assign(this, { queue, refresh });
  }

  async draw(state) {
    const view = await get("learning");
    const activity = state.activity?.job === "learning" ? state.activity : null;
    const verdicts = { good: this.queue.count("good"), bad: this.queue.count("bad") };
    // Drawing the same again would take the focus from a button.
    const facts = JSON.stringify([view, Boolean(activity), verdicts, state.failures.learning]);
    if (facts !== this.#drawn) {
      this.#drawn = facts;
      fill($("#lesson"), this.#lesson(view, activity, verdicts, state.failures.learning));
      fill($("#models"), this.#models(view));
    }
    if (activity) showActivity($("#lesson progress"), $("#lesson span"), activity);
  }

  #button(text, method, path, classes) {
    return button(text, () => act(() => call(method, path)).then(this.refresh), classes);
  }

  #lesson(view, activity, { good, bad }, failure) {
    if (view.why_not) {
      return [paragraph(view.why_not, ".note.warning"), paragraph("Your verdicts still count: export them, and train with them.")];
    }
    if (activity) {
      const stop = this.#button("Stop", "DELETE", "learning");
      return [element("p", {}, element("progress"), " ", element("span")), paragraph("You can go on reviewing meanwhile."), stop];
    }
    if (view.proposal) return this.#proposal(view.proposal);
    let advice = "";
    if (!good && !bad) advice = "Judge some images on the Review screen first.";
    else if (Math.min(good, bad) < ENOUGH) advice = `Learning works best with ${ENOUGH} or more of each.`;
    return [
      failure ? paragraph(`Learning failed. ${failure}`, ".note.error") : null,
      paragraph(`You have judged ${number(good)} good and ${number(bad)} bad. ${advice}`),
      paragraph("Learning makes a new model and shows what it would change. The model in use stays until you accept the new one."),
      Object.assign(this.#button("Learn", "POST", "learning", ".solid"), { disabled: !good && !bad }),
    ];
  }

  #proposal({ id, declined, counts, changes, effect }) {
    const row = (title, label) => [title, ...["before", "after"].map((when) => `${number(counts[`${label}_wrong_${when}`])} of ${number(counts[label])}`)];
    const describe = ({ label, flagged }) => {
      const isRight = flagged === (label === "bad");
      return [`you said ${label}`, element(`span.tag.${isRight ? "good" : "bad"}`, {}, `now ${flagged ? "flagged" : "passes"}: ${isRight ? "better" : "worse"}`)];
    };
    return [
      declined ? paragraph(`The new model judges new images as the old one does: ${declined}.`, ".note.warning") : null,
      table(["On your verdicts", "The model you started with", "The new model"], [row("Good parts rejected", "good"), row("Bad parts missed", "bad")]),
      paragraph(
        "Each image was judged by a model that had not learned from it, as a new image would be. " +
          "The very images that you judged good always pass in the new model.",
        ".small",
      ),
      paragraph(effect),
      element(
        "div.buttons",
        {},
        this.#button("Accept the new model", "POST", `models/${id}/accept`, ".solid"),
        this.#button("Keep the old model", "DELETE", "learning"),
      ),
      element("h2", {}, changes.length ? `What changes: ${count(changes.length, "image")}` : "No judged image changes sides"),
      cards(changes, describe),
    ];
  }

  #models({ versions, installed }) {
    const row = (version) => [
      version.origin ? `Yours, from ${version.origin}` : `Learned from ${count(version.verdicts, "verdict")}`,
      new Date(version.time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" }),
      version.id.slice(0, 8),
      version.in_use
        ? element("span.badge.good", {}, "in use")
        : Object.assign(this.#button("Bring back", "POST", `models/${version.id}/use`), { disabled: !version.available }),
    ];
    const place = installed && element("p", {}, "The model in use is in ", element("code", {}, installed), ". Give that folder to any offnorm command.");
    return [table(["Model", "Added", "Id", ""], versions.map(row).reverse()), place];
  }
}
