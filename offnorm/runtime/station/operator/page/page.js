// Asks the station for its state several times a second. Without an answer, no verdict stays on the screen.
const ASK_EVERY_MS = 300;
const STALE_MS = 2500;
// Each state's word, and the path of its sign.
const STATES = {
  good: ["GOOD", "M12 55 38 80 88 22"],
  bad: ["BAD", "M18 18 82 82M82 18 18 82"],
  check: ["CHECK", "M28 32C28 4 74 4 74 32 74 48 50 46 50 64M50 90v0"],
  uninspected: ["NOT INSPECTED", "M50 12v48M50 88v0"],
  fault: ["FAULT", "M50 12v48M50 88v0"],
  ready: ["READY", "M14 50h0M50 50h0M86 50h0"],
  stopped: ["STOPPED", "M34 18v64M68 18v64"],
};
const VERDICTS = { good: "good", bad: "bad", check: "check", uninspected: "not inspected" };

const byId = (id) => document.getElementById(id);
const clock = (time) => new Date(time).toLocaleTimeString([], { hourCycle: "h23" });
const length = (view) => (view.length_mm ? `${Number(view.length_mm.toPrecision(2))} mm` : "");
const listed = (...words) => words.filter(Boolean).join(", ");

let last = null; // the last part, with its views
let opened = null; // the reject in the dialog
let heardAt = null;
let watchdog = setTimeout(showStale, STALE_MS);
const tiles = new Map(); // by the reject's key

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

function showBanner(state, about, reason = "") {
  byId("banner").dataset.state = state;
  byId("sign").setAttribute("d", STATES[state][1]);
  setText("word", STATES[state][0]);
  setText("about", about);
  setText("reason", reason);
  document.body.classList.toggle("stale", state === "stopped");
}

function showStale() {
  const since = heardAt ? `No news from the station since ${clock(heardAt)}.` : "The station does not answer.";
  showBanner("stopped", since, "Do not go by this screen.");
  showMessages([], []);
  byId("reject").close();
}

function showMessages(faults, notices) {
  const items = [
    ...faults.map((text) => element("li", { className: "fault" }, element("b", {}, "Fault: "), text)),
    ...notices.map((text) => element("li", {}, element("b", {}, "Note: "), text)),
  ];
  if (items.map((item) => item.textContent).join("") !== byId("messages").textContent) {
    byId("messages").replaceChildren(...items);
  }
}

function showLast(part) {
  last = part;
  const figures = (part?.views ?? []).map((view) =>
    element(
      "figure",
      {},
      view.picture
        ? element("img", { src: `data:image/jpeg;base64,${view.picture}`, alt: `Part ${part.part}` })
        : element("p", {}, "No picture"),
      element("figcaption", {}, `${view.camera}: ${listed(VERDICTS[view.verdict], length(view))}`),
    ),
  );
  byId("views").style.setProperty("--columns", Math.ceil(Math.sqrt(figures.length)) || 1);
  byId("views").replaceChildren(...figures);
}

function showShift(shift, product) {
  const total = Object.keys(VERDICTS).reduce((sum, verdict) => sum + shift[verdict], 0);
  for (const verdict of Object.keys(VERDICTS)) setText(verdict, shift[verdict].toLocaleString());
  setText("since", listed(product, `${product ? "since" : "Since"} ${shift.start}`));
  setText("total", total.toLocaleString());
  // Rounded down, so that 100% means all.
  setText("yield", total ? `${(Math.floor((1000 * shift.good) / total) / 10).toFixed(1)}%` : "–");
}

function newTile(reject) {
  const picture = element("img", { alt: "" });
  if (reject.is_kept) picture.src = `rejects/${reject.key}.jpg`;
  const tile = element("button", {}, picture, element("span", {}));
  // On a running line the tiles move under the finger, so a verdict is given only in the dialog, which stays.
  tile.addEventListener("click", () => openReject(tile.reject));
  return tile;
}

function showRejects(rejects) {
  for (const [key, tile] of tiles) {
    if (!rejects.some((reject) => reject.key === key)) tiles.delete(key) && tile.remove();
  }
  rejects.forEach((reject, place) => {
    if (!tiles.has(reject.key)) tiles.set(reject.key, newTile(reject));
    const tile = tiles.get(reject.key);
    tile.reject = reject;
    tile.classList.toggle("is-fine", reject.label === "good");
    const remark = reject.label === "good" ? "fine" : length(reject);
    tile.lastChild.textContent = [`#${reject.part}`, remark, reject.camera].filter(Boolean).join(" · ");
    const there = byId("rejects").children[place];
    if (there !== tile) byId("rejects").insertBefore(tile, there ?? null);
  });
  setText("hint", rejects.length ? "Touch one to judge it" : "None yet");
}

function openReject(reject) {
  opened = { ...reject };
  setText("reject-title", `Part ${reject.part}, ${clock(reject.time)}, camera ${reject.camera}`);
  setText("reject-reason", `${VERDICTS[reject.verdict].toUpperCase()}: ${listed(reject.reason, length(reject))}`);
  byId("reject-picture").hidden = !reject.is_kept;
  byId("reject-picture").src = reject.is_kept ? `rejects/${reject.key}.jpg` : "data:,";
  showLabel();
  byId("reject").showModal();
}

function showLabel() {
  const notes = { good: "Stored as fine. The model changes only when it learns from this.", bad: "A review judged it bad." };
  setText("fine", opened.label === "good" ? "Undo" : "This reject is fine");
  setText("reject-note", opened.is_kept ? (notes[opened.label] ?? "") : "Its image was not kept.");
  byId("fine").disabled = !opened.is_kept;
}

async function judge(event) {
  if (event.detail > 1) return; // a double tap would undo itself
  const reject = opened;
  const wasFine = reject.label === "good";
  byId("fine").disabled = true;
  let problem = "";
  try {
    const reply = await fetch(`rejects/${reject.key}/fine`, { method: wasFine ? "DELETE" : "PUT" });
    if (reply.ok) reject.label = wasFine ? "" : "good";
    else problem = (await reply.json()).detail;
  } catch {
    problem = "The station does not answer.";
  }
  if (reject !== opened) return;
  showLabel();
  if (problem) setText("reject-note", `Nothing was changed. ${problem}`);
}

function show(state) {
  if (state.last?.key !== last?.key) showLast(state.last);
  const about = last ? `Part ${last.part}, ${clock(last.time)}` : "No part yet";
  if (state.faults.length) showBanner("fault", "Parts cannot be inspected.", last ? `${about}: ${VERDICTS[last.verdict]}.` : "");
  else showBanner(last?.verdict ?? "ready", about, last?.reason);
  showMessages(state.faults, state.notices);
  showShift(state.shift, state.product);
  showRejects(state.rejects);
}

async function ask() {
  try {
    const reply = await fetch(`state?shown=${last?.key ?? ""}`, { signal: AbortSignal.timeout(2 * STALE_MS) });
    if (reply.ok) {
      show(await reply.json());
      heardAt = Date.now();
      clearTimeout(watchdog);
      watchdog = setTimeout(showStale, STALE_MS);
    }
  } catch {
    // The watchdog shows it, if it lasts.
  }
  setTimeout(ask, ASK_EVERY_MS);
}

byId("fine").addEventListener("click", judge);
byId("close").addEventListener("click", () => byId("reject").close());
ask();
