// Joins the three screens, and keeps them up with the server and with other tabs.

import { get, inTurn, Refusal } from "./api.js";
import { $, count, element, fill, showActivity, tell } from "./dom.js";
import * as keys from "./keys.js";
import { LearnScreen } from "./learn.js";
import { Queue } from "./queue.js";
import { ReviewScreen } from "./review.js";
import { ThresholdScreen } from "./threshold.js";

const POLL_MS = 1000;
const SCREENS = ["review", "threshold", "learn"];

const queue = new Queue();
const review = new ReviewScreen(queue);
const threshold = new ThresholdScreen();
const learn = new LearnScreen(queue, refresh);
let known = {}; // the state that the page shows
let refreshing = Promise.resolve();

function refresh() {
  refreshing = refreshing.then(catchUp).catch((error) => {
    const isOffline = error instanceof Refusal && !error.status;
    $("#offline").hidden = !isOffline;
    if (isOffline) known = {};
    else tell($("#error"), error.message);
  });
  return refreshing;
}

async function catchUp() {
  const [before, state] = [known, await get("state")];
  const hasChanged = (name) => before[name] !== state[name];
  if (!$("#offline").hidden) tell($("#error"), "");
  $("#offline").hidden = true;
  drawBanners(state);
  const rows = hasChanged("queue_revision") ? await get("queue") : undefined;
  known = state;
  await inTurn(async () => {
    // Fetched in turn, so that they cannot lack a verdict that this tab has just given.
    const verdicts = hasChanged("verdict_revision") ? await get("verdicts") : undefined;
    if (hasChanged("model")) threshold.forget();
    if (hasChanged("model") || hasChanged("marked_regions")) review.forgetItems();
    const wasScoring = review.isScoring;
    review.isScoring = Boolean(state.activity);
    if (!rows && !verdicts && wasScoring === review.isScoring) return;
    queue.update({ rows, verdicts });
    await review.draw({ filters: Boolean(rows) });
  });
  if (!$("#learn").hidden) await learn.draw(state);
  if (!$("#threshold").hidden && (rows || hasChanged("verdict_revision"))) await threshold.draw();
}

function drawBanners({ activity, failures, problems, has_proposal }) {
  const isShownElsewhere = activity?.job === "learning" && !$("#learn").hidden;
  $("#activity").hidden = !activity || isShownElsewhere;
  if (activity) showActivity($("#activity progress"), $("#activity span"), activity);
  tell($("#show-problems"), problems ? `${count(problems, "file")} could not be inspected: rejected` : "");
  $("#proposal").hidden = !has_proposal || !$("#learn").hidden;
  $("#background").hidden = [...$("#background").children].every((child) => child.hidden);
  tell($("#failure"), failures.scoring && `Scoring stopped. ${failures.scoring} Then run offnorm review again.`);
}

/** The address ends in the screen's name and, for Review, perhaps in an item's key. */
async function showScreen({ isFirst = false } = {}) {
  const [asked, key] = location.hash.slice(1).split("/");
  const name = SCREENS.includes(asked) ? asked : "review";
  for (const screen of SCREENS) {
    $(`#${screen}`).hidden = screen !== name;
    $(`nav a[href="#${screen}"]`).ariaCurrent = screen === name ? "page" : null;
  }
  tell($("#error"), "");
  await refresh();
  if (name === "review" && key) review.goTo(key);
  // On loading, the list is at its top already, unless the user has scrolled it while the first picture came.
  else if (name === "review" && !isFirst) review.move(0);
  if (name === "threshold") await threshold.draw().catch((error) => tell($("#error"), error.message));
}

async function poll() {
  await refresh();
  setTimeout(poll, POLL_MS);
}

$("#show-keys").onclick = () => $("#keys").showModal();
$("#show-problems").onclick = async () => {
  const line = ({ path, reason }) => element("tr", {}, element("td", {}, path), element("td", {}, reason));
  fill($("#problems table"), (await get("problems")).map(line));
  $("#problems").showModal();
};
keys.listen(review);
addEventListener("hashchange", () => showScreen());
showScreen({ isFirst: true }).then(poll);
