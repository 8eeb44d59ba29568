// Joins the three screens, and keeps them up with the server and with other tabs.

import * as address from "./address.js";
import { get, inTurn } from "./api.js";
import { $, count, element, fill, paragraph, showActivity, tell, untouched } from "./dom.js";
import * as keys from "./keys.js";
import { LearnScreen } from "./learn.js";
import { Queue } from "./queue.js";
import { ReviewScreen } from "./review.js";
import { ThresholdScreen } from "./threshold.js";

const POLL_MS = 1000;
const FIRST_POLL_MS = 200; // until there is something to show
const FAILURES = {
  scoring: (reason) => `Scoring stopped. ${reason} Then run offnorm review again.`,
  learning: (reason) => `Learning did not finish. ${reason}`,
  releasing: (reason) => `The release to the line failed. ${reason}`,
  exporting: (reason) => `Your verdicts are saved, but verdicts.csv is not up to date. ${reason}`,
};
const ROUNDS = {
  ready: "A new model is ready. See what it would change.",
  doubts: "Learning has stopped to ask about some verdicts.",
  outdated: "The new model is out of date. Learn again.",
  declined: "Learning made no useful model. See why.",
};

const queue = new Queue();
const review = new ReviewScreen(queue);
const threshold = new ThresholdScreen();
const learn = new LearnScreen(queue, { refresh, correct: (judged, label) => review.correct(judged, label) });
let known = {}; // the state that the page shows
let refreshing = Promise.resolve();

function showError(error) {
  const isOffline = error.status === 0;
  $("#offline").hidden = !isOffline;
  if (isOffline) known = {};
  else tell($("#error"), error.message);
}

function refresh() {
  refreshing = refreshing.then(catchUp).catch(showError);
  return refreshing;
}

async function catchUp() {
  const state = await get("state").finally(untouched);
  const before = state.launch === known.launch ? known : {};
  const hasChanged = (...names) => names.some((name) => JSON.stringify(before[name]) !== JSON.stringify(state[name]));
  if (!$("#offline").hidden) tell($("#error"), "");
  $("#offline").hidden = true;
  drawBanners(state, hasChanged("failures"));
  const rowsBefore = queue.rows;
  let rows = hasChanged("queue_revision") ? await get("queue") : undefined;
  known = state;
  await inTurn(async () => {
    if (rows && queue.rows !== rowsBefore) rows = await get("queue"); // they lack a mark that this tab has just drawn
    // Fetched in turn, so that they cannot lack a verdict that this tab has just given.
    const verdicts = hasChanged("verdict_revision") ? await get("verdicts") : undefined;
    await untouched();
    if (hasChanged("model")) threshold.forget();
    review.marks.open(state.review);
    if (hasChanged("model", "copies")) review.forgetItems();
    else if (hasChanged("slide_revision")) review.forgetFacts();
    if (hasChanged("numbered")) queue.numbered = state.numbered;
    Object.assign(queue, { isLoaded: true, isScoring: state.is_scoring, copies: state.copies });
    if (!rows && !verdicts && !hasChanged("is_scoring") && !review.stage.isStale) return;
    const wasWaiting = Boolean(queue.wanted);
    queue.update({ rows, verdicts });
    await review.draw({ filters: Boolean(rows), follow: wasWaiting && !queue.wanted }).catch(showError);
  });
  await inTurn(() => review.resend());
  if (!$("#learn").hidden) await learn.draw(state);
  if (!$("#threshold").hidden && (rows || hasChanged("verdict_revision"))) await threshold.draw();
}

function drawBanners({ activity, failures, problems, round, outdated, is_line_behind }, hasNewFailures) {
  const isOnLearn = !$("#learn").hidden;
  $("#activity").hidden = !activity || (isOnLearn && round === "working");
  if (activity) showActivity($("#activity progress"), $("#activity span"), activity);
  tell($("#show-problems"), problems ? `${count(problems, "file")} could not be inspected: rejected` : "");
  const news = [
    ROUNDS[round],
    outdated && round !== "working" && `The model in use learned from ${count(outdated, "verdict")} that you have changed. Learn again.`,
    is_line_behind && "The model in use has not been released to the line.",
  ];
  tell($("#proposal"), isOnLearn ? "" : news.find(Boolean));
  if (!hasNewFailures) return;
  fill($("#failure"), Object.entries(failures).map(([job, reason]) => paragraph(FAILURES[job](reason))));
  $("#failure").hidden = !Object.keys(failures).length;
}

/** On loading, and after a link or the Back button has changed the address. */
async function followAddress(url) {
  address.read(url);
  const { screen, key, verdict, product, folder, x, y, scale } = address.place;
  for (const name of address.SCREENS) {
    $(`#${name}`).hidden = name !== screen;
    $(`nav a[href="#${name}"]`).ariaCurrent = name === screen ? "page" : null;
  }
  tell($("#error"), "");
  await review.show({ verdict, product, folder }, key, { x, y, scale });
  await refresh();
  if (screen === "threshold") await threshold.draw().catch(showError);
}

function poll() {
  setTimeout(() => refresh().then(poll), known.is_scoring && !queue.rows.length ? FIRST_POLL_MS : POLL_MS);
}

$("#show-keys").onclick = () => $("#keys").showModal();
$("#show-problems").onclick = async () => {
  const line = ({ path, reason }) => element("tr", {}, element("td", {}, path), element("td", {}, reason));
  fill($("#problems table"), (await get("problems").catch(showError))?.map(line) ?? null);
  $("#problems").showModal();
};
keys.listen(review);
// By the time of the event, the page may have written its old place over the new address.
addEventListener("hashchange", ({ newURL }) => followAddress(newURL));
followAddress(location.href).then(poll);
