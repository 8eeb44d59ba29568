// Dragging, pinching, the wheel and clicks on a viewer.

const CLICK_PIXELS = 4;

/** While `isBoxing(event)`, a drag draws the viewer's box and ends in `onBox`. Otherwise it pans. */
export function listen(viewer, { isBoxing = () => false, onBox, onClick } = {}) {
  const { canvas } = viewer;
  const pointers = new Map();
  let drag = null;

  function at(event) {
    const { left, top } = canvas.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  }
  const distance = (one, other) => Math.hypot(one[0] - other[0], one[1] - other[1]);

  canvas.onpointerdown = (event) => {
    if (!viewer.scene || event.button) return;
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, at(event));
    drag = pointers.size === 1 ? { start: at(event), isBox: isBoxing(event), hasMoved: false } : null;
  };

  canvas.onpointermove = (event) => {
    const before = pointers.get(event.pointerId);
    if (!before) return;
    const now = at(event);
    const other = [...pointers.values()].find((point) => point !== before);
    pointers.set(event.pointerId, now);
    if (drag && distance(now, drag.start) > CLICK_PIXELS) drag.hasMoved = true;
    if (other) viewer.zoomBy(distance(now, other) / Math.max(1, distance(before, other)), other);
    else if (!drag?.isBox) viewer.panBy(now[0] - before[0], now[1] - before[1]);
    else if (drag.hasMoved) {
      viewer.box = boxBetween(viewer.pointAt(drag.start), viewer.pointAt(now));
      viewer.redraw();
    }
  };

  canvas.onpointerup = canvas.onpointercancel = (event) => {
    pointers.delete(event.pointerId);
    if (drag?.isBox && drag.hasMoved) onBox();
    else if (drag && !drag.hasMoved && event.type === "pointerup") onClick?.(at(event));
    drag = null;
  };

  canvas.ondblclick = (event) => viewer.zoomBy(2, at(event));
  canvas.onwheel = (event) => {
    event.preventDefault();
    viewer.zoomBy(2 ** (-event.deltaY / (event.deltaMode ? 8 : 240)), at(event));
  };
}

function boxBetween([x1, y1], [x2, y2]) {
  const side = (length) => Math.max(1, Math.round(Math.abs(length)));
  return [Math.round(Math.min(x1, x2)), Math.round(Math.min(y1, y2)), side(x2 - x1), side(y2 - y1)];
}
