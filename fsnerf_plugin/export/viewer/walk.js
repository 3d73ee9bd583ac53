// A camera that stays on the filmed path, whose rows are as in walk.py. It looks about a little, and zooms by cropping.

const TRAVEL_PER_SIDE = 2;
const TRAVEL_PER_KEY = 0.1;
const TRAVEL_PER_STEP = 0.6;
// How far the window may look past the edge of what was filmed.
const LOOK_MARGIN = 12 * DEGREE;
const MOST_WALK_ZOOM = 4;
const AHEAD = { look: [0, 0], zoom: 1, crop: [0, 0] };

class WalkCamera extends Camera {
  constructor(stage, { viewpoints, path, pace, plain }) {
    super(stage);
    Object.assign(this, { path, pace, loops: plain, lens: lensOf(viewpoints[0]), length: path.at(-1)[0] });
    const steps = path.slice(1).map(([travel, x, y, z, yaw, pitch], i) =>
      travel > path[i][0] ? inAxes(axesOf({ yaw, pitch }), minus([x, y, z], path[i].slice(1, 4))) : [0, 0, 0],
    );
    const [right, , forward] = steps.reduce((sum, step) => combined(1, sum, 1, step));
    // It is 1 if the camera was carried to its right, as along a street, and -1 if to its left.
    this.sideways = Math.abs(right) > Math.abs(forward) ? Math.sign(right) : 0;
    this.change({ travel: 0, ...AHEAD });
  }

  // Whoever walks on comes to face the way that was filmed.
  walkedTo(wanted) {
    const travel = clamp(wanted, 0, this.length);
    const kept = Math.exp(-2 * Math.abs(travel - this.view.travel));
    return { ...between(AHEAD, this.view, kept), travel };
  }

  walk(further) {
    this.change(this.walkedTo(this.view.travel + further));
  }

  step(count) {
    this.glideTo(this.walkedTo(this.view.travel + count * TRAVEL_PER_STEP));
  }

  reset() {
    this.glide = null;
    this.change({ travel: 0, ...AHEAD });
  }

  drag(dx, dy) {
    // Otherwise a drag that is meant only to look would creep along the path.
    const isAcross = Math.abs(dx) > Math.abs(dy);
    if (this.view.zoom > 1.2 || isAcross !== Boolean(this.sideways)) this.pan(dx, dy);
    else this.walk(TRAVEL_PER_SIDE * (this.sideways ? -this.sideways * dx : dy));
  }

  arrow(x, y) {
    if (y || this.sideways) this.walk(TRAVEL_PER_KEY * (this.sideways * x - y));
    else this.pan(-KEY_STEP * x, 0);
  }

  pan(dx, dy) {
    const { focal, size } = this.pinhole(this.view);
    const look = this.inPixels(-dx, dy).map((pixels, i) => {
      const reach = LOOK_MARGIN + Math.atan(this.lens.field[i] / 2) - Math.atan(size[i] / focal[i] / 2);
      return clamp(this.view.look[i] + pixels / focal[i], -reach, reach);
    });
    this.change({ look });
  }

  // `crop` is how far the picture's middle has moved, in widths and heights of the window.
  zoom(factor, pixel = this.stage.size.map((side) => side / 2)) {
    const zoom = clamp(factor * this.view.zoom, 1, MOST_WALK_ZOOM);
    const crop = this.view.crop.map((before, i) => {
      const at = pixel[i] / this.stage.size[i] - 0.5;
      return clamp(at + ((before - at) * zoom) / this.view.zoom, (1 - zoom) / 2, (zoom - 1) / 2);
    });
    this.change({ zoom, crop });
  }

  // Walks towards the surface under the pixel, for as long as that comes nearer and stays in view.
  focus(pixel) {
    const target = this.surfaceAt(pixel);
    if (!target) return;
    const distanceAt = (travel) => {
      const pinhole = this.pinhole({ ...AHEAD, travel });
      const [x, y, depth] = projected(pinhole, target);
      const inView = depth > 0 && [x, y].every((value, i) => Math.abs(value / pinhole.size[i] - 0.5) < 0.45);
      return inView && travel >= 0 && travel <= this.length ? apart(pinhole.eye, target) : Infinity;
    };
    let { travel } = this.view;
    for (const step of [TRAVEL_PER_KEY, -TRAVEL_PER_KEY]) {
      while (distanceAt(travel + step) < distanceAt(travel)) travel += step;
    }
    this.glideTo({ ...AHEAD, travel });
  }

  play(seconds) {
    if (this.view.travel >= this.length) this.reset();
    else this.walk(this.pace * seconds);
    this.playing = this.loops || this.view.travel < this.length;
  }

  pinhole({ travel, look, zoom, crop } = this.shown) {
    const next = this.path.findIndex(([reached]) => reached > travel);
    const [before, after] = next < 0 ? [this.path.at(-1), this.path.at(-1)] : this.path.slice(next - 1, next + 1);
    const share = next < 0 ? 0 : (travel - before[0]) / (after[0] - before[0]);
    const [, x, y, z, yaw, pitch] = combined(1 - share, before, share, after);
    const { focal, size } = fitted(this.lens, this.stage);
    return {
      axes: axesOf({ yaw: yaw + look[0], pitch: pitch + look[1] }),
      eye: [x, y, z],
      focal: focal.map((length) => zoom * length),
      centre: size.map((side, i) => side * (0.5 + crop[i])),
      size,
    };
  }
}
