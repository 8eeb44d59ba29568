// Dragging, pinching, the wheel and clicks on a viewer.

const CLICK_PIXELS = 4;

export const distance = (one, other) => Math.hypot(one[0] - other[0], one[1] - other[1]);

/**
 * A drag pans, unless `grab(point, event)` gives a tool for it, with `move(point)` and `end(isDone)`.
 * A double click zooms, unless `onDoubleClick` gives true.
 */
export function listen(viewer, { grab, onClick, onDoubleClick } = {}) {
  const { canvas } = viewer;
  const pointers = new Map();
  let drag = null;

  function at(event) {
    const { left, top } = canvas.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  }

  function end(isDone) {
    if (drag?.hasMoved) drag.tool?.end(isDone && drag.key === viewer.scene?.key);
    drag = null;
  }

  canvas.onpointerdown = (event) => {
    if (!viewer.scene || event.button) return;
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, at(event));
    end(false); // a second finger makes it a pinch
    if (pointers.size === 1) drag = { start: at(event), tool: grab?.(at(event), event), hasMoved: false, key: viewer.scene.key };
  };

  canvas.onpointermove = (event) => {
    const before = pointers.get(event.pointerId);
    if (!before || !viewer.scene) return;
    const now = at(event);
    const other = [...pointers.values()].find((point) => point !== before);
    pointers.set(event.pointerId, now);
    if (drag && distance(now, drag.start) > CLICK_PIXELS) drag.hasMoved = true;
    if (other) viewer.zoomBy(distance(now, other) / Math.max(1, distance(before, other)), other);
    else if (!drag?.tool) viewer.panBy(now[0] - before[0], now[1] - before[1]);
    else if (drag.hasMoved && drag.key === viewer.scene.key) drag.tool.move(now);
  };

  canvas.onpointerup = canvas.onpointercancel = (event) => {
    pointers.delete(event.pointerId);
    const isDone = event.type === "pointerup";
    if (isDone && drag && !drag.hasMoved && viewer.scene) onClick?.(at(event), event);
    end(isDone);
  };

  canvas.ondblclick = (event) => onDoubleClick?.() || viewer.zoomBy(2, at(event));
  canvas.onwheel = (event) => {
    event.preventDefault();
    viewer.zoomBy(2 ** (-event.deltaY / (event.deltaMode ? 8 : 240)), at(event));
  };
}

/** The tool that draws the viewer's `newBox` from `start`, and gives it to `onBox`. */
export function boxTool(viewer, start, onBox) {
  const anchor = viewer.pointAt(start);
  return {
    move(point) {
      viewer.newBox = boxBetween(anchor, viewer.pointAt(point), viewer.scene.size);
      viewer.redraw();
    },
    end(isDone) {
      const box = viewer.newBox;
      viewer.newBox = null;
      viewer.redraw();
      if (box && isDone) onBox(box);
    },
  };
}

/** The part of it that lies on a picture of that size, or null. */
function boxBetween(one, other, size) {
  const [[left, right], [top, bottom]] = size.map((side, axis) =>
    [Math.min, Math.max].map((pick) => Math.max(0, Math.min(side, Math.round(pick(one[axis], other[axis]))))),
  );
  return right > left && bottom > top ? [left, top, right - left, bottom - top] : null;
}
