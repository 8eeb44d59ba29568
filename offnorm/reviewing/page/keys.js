// The keyboard on the Review screen, and the slips that must not count anywhere: a held key and a double click.

import { $, tell } from "./dom.js";
import { wordsFor } from "./words.js";

const BUTTONS = {
  s: "#skip", u: "#undo", x: "#box", p: "#polygon", delete: "#delete", m: "#toggle-heat", o: "#toggle-outlines",
  "+": "#zoom-in", "=": "#zoom-in", "-": "#zoom-out", 0: "#zoom-fit", "?": "#show-keys",
};
const ARROWS = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };
const PAN_PIXELS = 80;

export function listen(screen) {
  document.addEventListener("click", onClick, { capture: true });
  document.addEventListener("keydown", (event) => {
    if (event.repeat && event.key === "Enter") event.preventDefault(); // it would press a button again and again
    if ($("#review").hidden || $("dialog[open]") || event.isComposing) return;
    const action = event.target === $("#kind") ? inKindField(screen, event) : actionFor(screen, event);
    if (!action) return;
    event.preventDefault();
    if (!event.repeat || /^(Arrow.*|[-+=])$/.test(event.key)) action();
  });
}

/** `detail` counts a pointer's clicks in a row, and is 0 for a key. */
function onClick(event) {
  const button = event.target.closest("button");
  if (!button || !event.detail) return;
  button.blur(); // or Enter and Space would press it, for another image
  if (event.detail === 2 && !button.id.startsWith("zoom")) event.stopPropagation();
}

function inKindField(screen, event) {
  if (event.key === "Enter") return () => screen.judge("bad");
  if (event.key === "Escape") return () => screen.form.forgetTyping();
}

function actionFor(screen, event) {
  // In another alphabet, a key counts by its place on the keyboard.
  const key = (/^[^ -~]$/.test(event.key) ? event.code.replace(/^(Key|Digit)/, "") : event.key).toLowerCase();
  if (event.altKey) return;
  if (event.ctrlKey || event.metaKey) return key === "z" && (() => $("#undo").click());
  if (Object.hasOwn(BUTTONS, key)) return () => $(BUTTONS[key]).hidden || $(BUTTONS[key]).click();
  const { drawing } = screen.stage;
  const { keys } = wordsFor(screen.queue.current);
  const label = Object.keys(keys).find((one) => keys[one].toLowerCase() === key);
  if (label) return () => screen.judge(label);
  if (key === "g" || key === "b") return () => tell($("#hasty"), "On a slide, press L for a lesion, or N for normal tissue.");
  if (drawing.isOn && key === "enter") return () => drawing.finish();
  if (drawing.isOn && (key === "escape" || key === "backspace")) return () => drawing.removeCorner();
  if (key === "backspace") return () => $("#delete").hidden || $("#delete").click();
  if (/^[1-9]$/.test(key)) {
    const { kind } = screen.queue.kinds().find(({ number }) => number === Number(key)) ?? {};
    return () => kind && screen.judge("bad", kind);
  }
  if (key === "k") return () => ($("#kind").focus(), $("#kind").select());
  if (key === "escape" && screen.stage.isBoxing) return () => screen.stage.setBoxing(false);
  if (key === "escape") return () => (screen.stage.item?.slide ? screen.leaveMark() : screen.form.removeBox());
  // Also where a filter has the focus. Space opens its menu, and the arrows then belong to that.
  if (Object.hasOwn(ARROWS, key)) {
    const [right, down] = ARROWS[key];
    const pan = () => screen.stage.viewer.panBy(-right * PAN_PIXELS, -down * PAN_PIXELS);
    return event.shiftKey ? pan : () => screen.move(right + down);
  }
}
