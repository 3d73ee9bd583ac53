// Turns mouse, touch and keys into calls of `move.orbit`, `move.pan` and `move.zoom`.

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const ZOOM_KEYS = { "+": 1.15, "=": 1.15, "-": 1 / 1.15, _: 1 / 1.15 };
const KEY_STEP = 0.05;

function listenToPointers(canvas, move) {
  const pointers = new Map();
  canvas.addEventListener("pointerdown", (event) => {
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, [event.clientX, event.clientY]);
  });
  canvas.addEventListener("pointermove", (event) => {
    const before = pointers.get(event.pointerId);
    if (!before) return;
    const now = [event.clientX, event.clientY];
    pointers.set(event.pointerId, now);
    const side = Math.min(canvas.clientWidth, canvas.clientHeight);
    const [dx, dy] = now.map((value, i) => (value - before[i]) / side);
    const other = [...pointers.values()].find((place) => place !== now);
    if (other) {
      const span = ([x, y]) => Math.max(Math.hypot(x - other[0], y - other[1]), 1);
      move.pan(dx / pointers.size, dy / pointers.size);
      move.zoom(span(now) / span(before));
    } else if (event.buttons > 1 || event.shiftKey) {
      move.pan(dx, dy);
    } else {
      move.orbit(dx, dy);
    }
  });
  for (const end of ["pointerup", "pointercancel"]) {
    canvas.addEventListener(end, (event) => pointers.delete(event.pointerId));
  }
  // Otherwise a quick swipe starts an unseen fling, and the next tap on a button only stops that.
  canvas.addEventListener("touchstart", (event) => event.preventDefault(), { passive: false });
  canvas.addEventListener("contextmenu", (event) => event.preventDefault());
}

function listenToWheel(canvas, move) {
  const zoom = (event) => {
    event.preventDefault();
    const pixels = event.deltaY * [1, 30, 300][event.deltaMode];
    // A pinch on a trackpad arrives as small turns of the wheel with Ctrl.
    move.zoom(Math.exp(clamp(-pixels * (event.ctrlKey ? 0.01 : 0.0015), -0.5, 0.5)));
  };
  canvas.addEventListener("wheel", zoom, { passive: false });
}

// `buttons` has the button that each letter presses.
function listenToKeys(move, buttons) {
  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const [arrow, factor, button] = [ARROWS[event.key], ZOOM_KEYS[event.key], buttons[event.key.toLowerCase()]];
    if (arrow) (event.shiftKey ? move.pan : move.orbit)(KEY_STEP * arrow[0], KEY_STEP * arrow[1]);
    else if (factor) move.zoom(factor);
    else if (button) button.click();
    else return;
    event.preventDefault();
  });
}
