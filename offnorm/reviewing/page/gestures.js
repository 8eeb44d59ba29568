// Dragging, pinching, the wheel and clicks on a viewer.

const CLICK_PIXELS = 4;

/** While `isBoxing(event)`, a drag draws the viewer's `sketch`, and gives it to `onBox`. Otherwise it pans. */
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
    drag = pointers.size === 1 ? { start: at(event), isBox: isBoxing(event), hasMoved: false, key: viewer.scene.key } : null;
  };

  canvas.onpointermove = (event) => {
    const before = pointers.get(event.pointerId);
    if (!before || !viewer.scene) return;
    const now = at(event);
    const other = [...pointers.values()].find((point) => point !== before);
    pointers.set(event.pointerId, now);
    if (drag && distance(now, drag.start) > CLICK_PIXELS) drag.hasMoved = true;
    if (other) viewer.zoomBy(distance(now, other) / Math.max(1, distance(before, other)), other);
    else if (!drag?.isBox) viewer.panBy(now[0] - before[0], now[1] - before[1]);
    else if (drag.hasMoved) {
      viewer.sketch = boxBetween(viewer.pointAt(drag.start), viewer.pointAt(now), viewer.scene.size);
      viewer.redraw();
    }
  };

  canvas.onpointerup = canvas.onpointercancel = (event) => {
    pointers.delete(event.pointerId);
    const { sketch } = viewer;
    viewer.sketch = null;
    viewer.redraw();
    if (sketch && drag?.key === viewer.scene?.key && event.type === "pointerup") onBox(sketch);
    else if (drag && !drag.hasMoved && event.type === "pointerup") onClick?.(at(event));
    drag = null;
  };

  canvas.ondblclick = (event) => viewer.zoomBy(2, at(event));
  canvas.onwheel = (event) => {
    event.preventDefault();
    viewer.zoomBy(2 ** (-event.deltaY / (event.deltaMode ? 8 : 240)), at(event));
  };
}

/** The part of it that lies on a picture of that size, or null. */
function boxBetween(one, other, size) {
  const [[left, right], [top, bottom]] = size.map((side, axis) =>
    [Math.min, Math.max].map((pick) => Math.max(0, Math.min(side, Math.round(pick(one[axis], other[axis]))))),
  );
  return right > left && bottom > top ? [left, top, right - left, bottom - top] : null;
}
