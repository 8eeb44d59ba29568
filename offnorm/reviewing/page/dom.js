// Building the page. Strings always become text, never markup.

const NAME_END = 14;
const PRESS_STEP_MS = 50;
const PRESS_STEPS = 100;

export const $ = (selector) => document.querySelector(selector);

/** `name` is a tag with any classes, as in "p.small". Children that are null or false are left out. */
export function element(name, properties = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = Object.assign(document.createElement(tag), properties);
  node.classList.add(...classes);
  fill(node, ...children);
  return node;
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child !== null && child !== false));
}

/** Waits for a press to end, though not for ever. What moves or is replaced below a finger loses the click. */
export async function untouched() {
  for (let step = 0; step < PRESS_STEPS && $(":is(button, a, input, canvas, .row):active"); step++) {
    await new Promise((resolve) => setTimeout(resolve, PRESS_STEP_MS));
  }
}

export const paragraph = (text, classes = "") => element(`p${classes}`, {}, text);

export const button = (text, onclick, classes = "") => element(`button${classes}`, { onclick }, text);

export function table(headings, rows) {
  const line = (tag, cells) => element("tr", {}, cells.map((cell) => element(tag, {}, cell)));
  return element("table", {}, line("th", headings), rows.map((cells) => line("td", cells)));
}

/** `look` is anything that changes when the picture does. */
export const thumbnail = (key, look) => element("img", { src: `api/items/${key}/thumbnail${look ? `?${look}` : ""}`, alt: "", loading: "lazy" });

/** Pictures that lead to the Review screen. `describe` gives the lines below each one's name. */
export function cards(items, describe) {
  const card = (item) => {
    const lines = [item.name, ...describe(item)].filter(Boolean).map((line) => element("figcaption", {}, line));
    return element("a", { href: `#review/${item.key}`, title: item.name }, thumbnail(item.key), lines);
  };
  return element("div.cards", {}, items.map(card));
}

/** Shows the text in the node, and hides a node that has none. */
export function tell(node, text) {
  node.hidden = !text;
  if (node.textContent !== (text ?? "")) node.textContent = text ?? "";
}

/** A name whose end stays in sight however narrow the place, since a camera's names differ only there. */
export function fileName(name) {
  const [start, end] = [[...name].slice(0, -NAME_END), [...name].slice(-NAME_END)].map((letters) => letters.join(""));
  return element("div.name", {}, element("span", {}, start), element("span", {}, end));
}

export const number = (value) => (value ?? 0).toLocaleString("en");

export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

export const isPressed = (node) => node.getAttribute("aria-pressed") === "true";

export const press = (node, pressed = !isPressed(node)) => node.setAttribute("aria-pressed", pressed);

/** The worker's step in words, with a bar that moves where the step's length is known. */
export function showActivity(bar, label, { job, step, done, total }) {
  const words = step || job;
  label.textContent = words[0].toUpperCase() + words.slice(1) + (total > 2 ? ` ${number(done)} of ${number(total)}` : "…");
  if (total > 2) Object.assign(bar, { max: total, value: done });
  else bar.removeAttribute("value");
}
