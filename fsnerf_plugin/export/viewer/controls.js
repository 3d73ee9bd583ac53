// Turns mouse, touch and keys into calls of `move.drag`, `pan`, `zoom`, `arrow`, `click` and `doubleClick`.

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const ZOOM_KEYS = { "+": 1.15, "=": 1.15, "-": 1 / 1.15, _: 1 / 1.15 };
// A press that moves fewer pixels than this is a click.
const SLIP = { mouse: 4, pen: 6, touch: 8 };
const DOUBLE_CLICK = { milliseconds: 400, pixels: 30 };

// Inside another page, the wheel and upward swipes scroll that page until the scene is clicked.
function shareScrolling() {
  if (window === top) return;
  const leaveToHost = (isLeft) => document.documentElement.classList.toggle("host-scrolls", isLeft);
  leaveToHost(true);
  addEventListener("click", () => leaveToHost(false));
  addEventListener("blur", () => leaveToHost(true));
  document.documentElement.addEventListener("pointerleave", ({ pointerType }) => {
    if (pointerType === "mouse") leaveToHost(true);
  });
}

const hostScrolls = () => document.documentElement.classList.contains("host-scrolls");

function listenToPointers(canvas, move) {
  const pointers = new Map();
  let isDragging, lastClick;
  canvas.addEventListener("pointerdown", (event) => {
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, [event.clientX, event.clientY]);
    isDragging = pointers.size > 1;
  });
  canvas.addEventListener("pointermove", (event) => {
    const [before, now] = [pointers.get(event.pointerId), [event.clientX, event.clientY]];
    if (!before || !(isDragging ||= apart(before, now) >= (SLIP[event.pointerType] ?? SLIP.mouse))) return;
    pointers.set(event.pointerId, now);
    const side = Math.min(canvas.clientWidth, canvas.clientHeight);
    const [dx, dy] = now.map((value, i) => (value - before[i]) / side);
    const other = [...pointers.values()].find((place) => place !== now);
    if (other) {
      const factor = Math.max(apart(now, other), 1) / Math.max(apart(before, other), 1);
      move.zoom(factor, combined(0.5, before, 0.5, other));
      move.pan(dx / pointers.size, dy / pointers.size);
    } else if (event.buttons > 1 || event.shiftKey) {
      move.pan(dx, dy);
    } else {
      move.drag(dx, dy);
    }
  });
  // A browser sends no double click for touches whose default was prevented.
  canvas.addEventListener("pointerup", ({ pointerId, button, timeStamp }) => {
    const pixel = pointers.get(pointerId);
    pointers.delete(pointerId);
    if (!pixel || isDragging || button !== 0) return;
    const { milliseconds, pixels } = DOUBLE_CLICK;
    const isDouble = timeStamp - lastClick?.timeStamp < milliseconds && apart(pixel, lastClick.pixel) < pixels;
    lastClick = isDouble ? null : { timeStamp, pixel };
    move.click(pixel);
    if (isDouble) move.doubleClick(pixel);
  });
  canvas.addEventListener("pointercancel", (event) => pointers.delete(event.pointerId));
  // Otherwise a quick swipe starts an unseen fling, and the next tap on a button only stops that.
  canvas.addEventListener("touchstart", (event) => hostScrolls() || event.preventDefault(), { passive: false });
  canvas.addEventListener("contextmenu", (event) => event.preventDefault());
}

function listenToWheel(canvas, move) {
  const zoom = (event) => {
    // A pinch on a trackpad arrives as small turns of the wheel with Ctrl.
    if (hostScrolls() && !event.ctrlKey) return;
    event.preventDefault();
    const pixels = event.deltaY * [1, 30, 300][event.deltaMode];
    const factor = Math.exp(clamp(-pixels * (event.ctrlKey ? 0.01 : 0.0015), -0.5, 0.5));
    move.zoom(factor, [event.clientX, event.clientY]);
  };
  canvas.addEventListener("wheel", zoom, { passive: false });
}

// `actions` has what each other key does, by its name in lower case.
function listenToKeys(move, actions) {
  addEventListener("keydown", (event) => {
    const [arrow, factor, action] = [ARROWS[event.key], ZOOM_KEYS[event.key], actions[event.key.toLowerCase()]];
    const pressesButton = event.key === " " && event.target.matches("button");
    const movesSlider = arrow?.[0] && event.target.matches("input");
    if (event.ctrlKey || event.metaKey || event.altKey || pressesButton || movesSlider) return;
    if (arrow && event.shiftKey) move.pan(KEY_STEP * arrow[0], KEY_STEP * arrow[1]);
    else if (arrow) move.arrow(...arrow);
    else if (factor) move.zoom(factor);
    else if (action) action();
    else return;
    event.preventDefault();
  });
}
