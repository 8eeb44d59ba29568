// The Threshold screen: what the model would answer at another false-alarm rate.

import * as address from "./address.js";
import { get } from "./api.js";
import { $, cards, count, element, fill, number, paragraph, table, tell, untouched } from "./dom.js";

const RATES = [0.001, 0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.07, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5];

const percent = (rate) => `${Number((100 * rate).toPrecision(3))}%`;

const asRate = (text) => (text > 0 && text < 1 ? Number(text) : null);

export class ThresholdScreen {
  #ownRate = null;
  #rates = [];
  #requests = 0;

  constructor() {
    for (const input of [$("#rate"), $("#check-rate"), $("#use-check")]) {
      input.oninput = () => {
        const rate = this.#rates[$("#rate").value];
        address.write({ rate: rate === this.#ownRate ? "" : rate, check: $("#use-check").checked ? this.#rates[$("#check-rate").value] : "" });
        this.draw().catch((error) => tell($("#error"), error.message));
      };
    }
  }

  /** For when the model has changed. */
  forget() {
    this.#ownRate = null;
  }

  async draw() {
    const request = ++this.#requests;
    this.#ownRate ??= (await get("rates")).own_rate;
    const [rate, checkRate] = [asRate(address.place.rate) ?? this.#ownRate, asRate(address.place.check)];
    this.#setSliders(rate, checkRate);
    $("#rate-value").textContent = percent(rate) + (rate === this.#ownRate ? ", the model's own" : "");
    $("#check-value").textContent = checkRate ? `${percent(checkRate)} of good parts` : "off";
    const query = new URLSearchParams();
    if (rate !== this.#ownRate) query.set("false_alarm_rate", rate);
    if (checkRate) query.set("check_rate", checkRate);
    const view = await get(`rates?${query}`).finally(() => $("#rate-results:active") && untouched());
    if (request !== this.#requests) return; // the slider has moved on
    $("#promise").textContent = view.promise;
    const isTooLow = checkRate && !view.has_check;
    fill(
      $("#rate-results"),
      learned(view),
      isTooLow ? paragraph("No score lies between the two thresholds. Move the second slider to the right.", ".note.warning") : null,
      view.histogram.length ? results(view) : null,
      view.histogram.length || view.left_out ? null : paragraph("No image has been scored. This view is for images, not slides.", ".note"),
    );
  }

  #setSliders(rate, checkRate) {
    const steps = [...RATES, ...this.#rates, this.#ownRate, rate, checkRate].filter(Boolean);
    this.#rates = [...new Set(steps)].sort((one, other) => one - other);
    const [at, max] = [this.#rates.indexOf(rate), this.#rates.length - 1];
    Object.assign($("#rate"), { max, value: at });
    Object.assign($("#check-rate"), { max, value: checkRate ? this.#rates.indexOf(checkRate) : at + 4, disabled: !checkRate });
    $("#use-check").checked = Boolean(checkRate);
  }
}

/** A model passes the very images that it has learned as good, at any rate. */
function learned({ held_out, left_out }) {
  const sentences = [
    held_out && `The model has learned from ${count(held_out, "image")} here. Each counts as it scored when it was left out of the learning.`,
    left_out && `Not counted: ${count(left_out, "image")} that the model was made from, and so cannot be tried on.`,
  ].filter(Boolean);
  return sentences.length ? element("p.note", { id: "memorised" }, sentences.join(" ")) : null;
}

function results(view) {
  const answers = view.has_check ? ["good", "check", "bad"] : ["good", "bad"];
  const counts = answers.map((answer) => element(`div.count.${answer}`, {}, element("b", {}, number(view.counts[answer])), answer));
  const judged = ["good", "bad"].map((label) => [`You said ${label}`, ...answers.map((answer) => number(view.judged[label][answer]))]);
  const hasVerdicts = Object.values(view.judged).some((own) => Object.keys(own).length);
  const describe = (change) => [
    element(`span.tag.${change.after}`, {}, `${change.before} → ${change.after}`),
    change.label && `you said ${change.label}`,
  ];
  const shown = view.changed > view.changes.length && paragraph(`These ${view.changes.length} lie nearest to the threshold.`);
  return [
    element("div.summary", {}, counts, hasVerdicts && table(["The model says", ...answers], judged)),
    ...histogram(view.histogram, answers),
    element("h2", {}, `Images that change sides: ${number(view.changed)}`),
    view.changed ? shown : paragraph("None. Move a slider to see some."),
    cards(view.changes, describe),
    element("h2", {}, "To score like this"),
    element("pre", {}, view.command),
    paragraph("The same options work for offnorm-runtime. An image to check keeps is_anomaly false, and has the answer check.", ".small"),
  ];
}

function histogram(bins, answers) {
  const total = (bin) => answers.reduce((sum, answer) => sum + bin[answer], 0);
  const highest = Math.max(...bins.map(total));
  const bar = (bin) => {
    // By the square root, so that one bad image still shows beside thousands of good ones.
    const height = 100 * Math.sqrt(total(bin) / highest);
    const parts = answers.map((answer) => element(`span.${answer}`));
    parts.forEach((part, at) => (part.style.height = `${(height * bin[answers[at]]) / (total(bin) || 1)}%`));
    return element("div", { title: `${count(total(bin), "image")} from score ${bin.from.toFixed(1)}` }, parts);
  };
  const labels = [`score ${bins[0].from.toFixed(1)}`, "more unusual →", bins.at(-1).from.toFixed(1)];
  return [element("div.histogram", {}, bins.map(bar)), element("div.axis.small", {}, labels.map((text) => element("span", {}, text)))];
}
