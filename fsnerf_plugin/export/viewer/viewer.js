// Decides when to sort and when to draw. A scene at rest costs nothing.

const MOST_PIXELS = 2.1e6;
const SLOW_FRAME_MILLISECONDS = 45;
const QUICK_FRAME_MILLISECONDS = 20;
const REST_MILLISECONDS = 150;
const LEAST_DETAIL = 0.35;

class Viewer {
  // `page` has the canvas, the worker, what measures the camera's stage, and what to call once drawn or on failure.
  constructor(page, camera, makeRenderer) {
    Object.assign(this, { page, camera, makeRenderer });
    // The share of the canvas's width that is drawn while the camera moves.
    this.detail = 1;
    page.worker.onmessage = ({ data }) => this.receive(data);
    page.worker.onerror = (event) => page.onFailure(event.message);
    // Phones take the context from a page in the background.
    page.canvas.addEventListener("webglcontextlost", (event) => {
      event.preventDefault();
      this.renderer = null;
      page.onFailure("the graphics context was lost");
    });
    page.canvas.addEventListener("webglcontextrestored", () => this.start());
    new ResizeObserver(() => {
      page.measure();
      this.redraw();
    }).observe(page.canvas);
    // A page that turns by itself rests while it is scrolled out of sight.
    new IntersectionObserver((entries) => {
      this.isHidden = !entries.at(-1).isIntersecting;
      if (camera.playing) this.redraw();
    }).observe(page.canvas);
  }

  receive({ gaussians, order, forward, error }) {
    if (error) {
      this.page.onFailure(error);
    } else if (gaussians) {
      this.camera.stage.gaussians = gaussians;
      this.start();
    } else {
      this.sorting = false;
      this.sortedAlong = forward;
      this.renderer?.setOrder(order);
      this.redraw();
    }
  }

  start() {
    try {
      this.renderer = this.makeRenderer(this.camera.stage.gaussians);
    } catch (error) {
      this.page.onFailure(error);
    }
    this.sortedAlong = null;
    this.redraw();
  }

  moved() {
    this.moving = true;
    clearTimeout(this.restTimer);
    this.restTimer = setTimeout(() => {
      this.moving = false;
      this.redraw();
    }, REST_MILLISECONDS);
    this.redraw();
  }

  redraw() {
    this.page.canvas.setAttribute("aria-busy", "true");
    this.request ??= requestAnimationFrame((time) => {
      this.request = null;
      if (this.renderer) this.frame(time);
    });
  }

  frame(time) {
    const { canvas, worker, onDrawn } = this.page;
    if (this.camera.advance() && (this.camera.glide || !this.isHidden)) this.moved();
    const pinhole = this.camera.pinhole();
    // Depth is measured along the camera's axis, so only turning changes the order.
    const forward = pinhole.axes[2];
    if (!this.sorting && String(forward) !== String(this.sortedAlong)) {
      this.sorting = true;
      worker.postMessage({ forward });
    }
    if (!this.sortedAlong) return;
    this.fitCanvas();
    this.adaptDetail(time);
    const detail = this.moving ? this.detail : 1;
    this.renderer.draw(resized(pinhole, [canvas.width, canvas.height].map((side) => Math.ceil(detail * side))));
    canvas.setAttribute("aria-busy", String(Boolean(this.moving || this.sorting)));
    onDrawn();
  }

  fitCanvas() {
    const { canvas } = this.page;
    const sides = [canvas.clientWidth, canvas.clientHeight];
    const density = Math.min(devicePixelRatio, 2, Math.sqrt(MOST_PIXELS / (sides[0] * sides[1])));
    const [width, height] = sides.map((side) => Math.max(Math.round(density * side), 1));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  }

  adaptDetail(time) {
    const elapsed = time - this.lastMovingFrame;
    if (elapsed > SLOW_FRAME_MILLISECONDS) this.detail = Math.max(0.85 * this.detail, LEAST_DETAIL);
    if (elapsed < QUICK_FRAME_MILLISECONDS) this.detail = Math.min(1.02 * this.detail, 1);
    this.lastMovingFrame = this.moving ? time : NaN;
  }
}
