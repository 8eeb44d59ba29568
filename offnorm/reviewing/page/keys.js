// The keyboard on the Review screen.

import { $ } from "./dom.js";

const BUTTONS = {
  g: "#good", b: "#bad", s: "#skip", u: "#undo", x: "#box", m: "#toggle-heat", o: "#toggle-outlines",
  "+": "#zoom-in", "=": "#zoom-in", "-": "#zoom-out", 0: "#zoom-fit", "?": "#show-keys",
};
const ARROWS = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };
const PAN_PIXELS = 80;

export function listen(screen) {
  document.addEventListener("keydown", (event) => {
    if ($("#review").hidden || $("dialog[open]") || event.isComposing) return;
    const action = event.target === $("#kind") ? inKindField(screen, event) : actionFor(screen, event);
    if (!action) return;
    event.preventDefault();
    // A key that is held down must not judge images unseen.
    if (!event.repeat || /^(Arrow.*|[-+=])$/.test(event.key)) action();
  });
}

function inKindField(screen, event) {
  if (event.key === "Enter") return () => screen.judge("bad");
  if (event.key === "Escape") return () => Object.assign($("#kind"), { value: "" }).blur();
}

function actionFor(screen, event) {
  // In another alphabet, a key counts by its place on the keyboard.
  const key = (/^[^ -~]$/.test(event.key) ? event.code.replace(/^(Key|Digit)/, "") : event.key).toLowerCase();
  if (event.altKey) return;
  if (event.ctrlKey || event.metaKey) return key === "z" && (() => $("#undo").click());
  if (Object.hasOwn(BUTTONS, key)) return () => $(BUTTONS[key]).click();
  if (/^[1-9]$/.test(key)) return () => $("#kinds").children[key - 1]?.click();
  if (key === "k") return () => $("#kind").focus();
  if (key === "escape") return () => screen.stage.removeBox();
  if (Object.hasOwn(ARROWS, key) && event.target.tagName !== "SELECT") {
    const [right, down] = ARROWS[key];
    const pan = () => screen.stage.viewer.panBy(-right * PAN_PIXELS, -down * PAN_PIXELS);
    return event.shiftKey ? pan : () => screen.move(right + down);
  }
}
