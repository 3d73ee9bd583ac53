// A camera that orbits a pivot, in a world with +z up. A view has the fields of `Viewpoint` in viewpoints.py.

const DEGREE = Math.PI / 180;
// How far the camera may turn beyond the photos. Further round, there are only guesses.
const YAW_MARGIN = 45 * DEGREE;
const PITCH_MARGIN = 30 * DEGREE;
const GLIDE_MILLISECONDS = 600;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const wrapped = (angle) => Math.atan2(Math.sin(angle), Math.cos(angle));
const combined = (a, u, b, v) => u.map((value, i) => a * value + b * v[i]);

function axesOf({ yaw, pitch, roll }) {
  const { sin, cos } = Math;
  const right = [cos(yaw), -sin(yaw), 0];
  const down = [sin(pitch) * sin(yaw), sin(pitch) * cos(yaw), -cos(pitch)];
  return {
    right: combined(cos(roll), right, sin(roll), down),
    down: combined(cos(roll), down, -sin(roll), right),
    forward: [cos(pitch) * sin(yaw), cos(pitch) * cos(yaw), sin(pitch)],
  };
}

// Lenses are measured in short sides of the picture, so a window of any shape shows a photo's middle square.
function viewOf({ pivot, distance, yaw, pitch, roll, fx, fy, cx, cy, width, height }) {
  const [focal, shift] = [[fx, fy], [cx - width / 2, cy - height / 2]].map((pair) =>
    pair.map((pixels) => pixels / Math.min(width, height)),
  );
  return { pivot, distance, yaw, pitch, roll, focal, shift };
}

function between(from, to, share) {
  const mix = (a, b) => (Array.isArray(a) ? combined(1 - share, a, share, b) : a + share * (b - a));
  const view = Object.fromEntries(Object.keys(from).map((name) => [name, mix(from[name], to[name])]));
  return { ...view, yaw: from.yaw + share * wrapped(to.yaw - from.yaw) };
}

// The shortest arc that holds all the yaws, with its margin.
function yawLimits(yaws) {
  const sorted = [...yaws].sort((a, b) => a - b);
  const gaps = sorted.map((yaw, i) => (sorted[i + 1] ?? sorted[0] + 2 * Math.PI) - yaw);
  const widest = Math.max(...gaps);
  return { middle: sorted[gaps.indexOf(widest)] + widest / 2 + Math.PI, reach: Math.PI - widest / 2 + YAW_MARGIN };
}

class OrbitCamera {
  constructor({ viewpoints, opening, kind }) {
    const all = (name) => viewpoints.map((viewpoint) => viewpoint[name]);
    this.yaws = ["around", "above"].includes(kind) ? { middle: 0, reach: Infinity } : yawLimits(all("yaw"));
    this.pitches = [
      Math.max(Math.min(...all("pitch")) - PITCH_MARGIN, -Math.PI / 2),
      Math.min(Math.max(...all("pitch")) + PITCH_MARGIN, Math.PI / 2),
    ];
    this.distances = [Math.min(...all("distance")) / 10, Math.max(...all("distance")) * 3];
    this.view = viewOf(viewpoints[opening]);
    this.glide = null;
  }

  // Moves are measured in short sides of the window, to the right and down. The scene follows the hand.
  orbit(dx, dy) {
    const [turn, tilt] = [dx * 90 * DEGREE, dy * 90 * DEGREE];
    const { middle, reach } = this.yaws;
    this.change({
      yaw: middle + clamp(wrapped(this.view.yaw - middle) + turn, -reach, reach),
      pitch: clamp(this.view.pitch - tilt, ...this.pitches),
      // A photo's lean would look like a fault from anywhere else.
      roll: this.view.roll * Math.exp(-Math.hypot(turn, tilt) / (15 * DEGREE)),
    });
  }

  pan(dx, dy) {
    const { right, down } = axesOf(this.view);
    const { pivot, distance, focal } = this.view;
    this.change({ pivot: combined(1, pivot, -distance, combined(dx / focal[0], right, dy / focal[1], down)) });
  }

  zoom(factor) {
    this.change({ distance: clamp(this.view.distance / factor, ...this.distances) });
  }

  change(fields) {
    this.view = { ...this.view, ...fields };
    this.glide = null;
  }

  glideTo(viewpoint) {
    if (matchMedia("(prefers-reduced-motion: reduce)").matches) this.change(viewOf(viewpoint));
    else this.glide = { from: this.view, to: viewOf(viewpoint), start: performance.now() };
  }

  advance() {
    if (!this.glide) return;
    const time = (performance.now() - this.glide.start) / GLIDE_MILLISECONDS;
    if (time >= 1) this.change(this.glide.to);
    else this.view = between(this.glide.from, this.glide.to, time * time * (3 - 2 * time));
  }

  pinhole(width, height) {
    const { pivot, distance, focal, shift } = this.view;
    const { right, down, forward } = axesOf(this.view);
    const side = Math.min(width, height);
    return {
      axes: [...right, ...down, ...forward],
      eye: combined(1, pivot, -distance, forward),
      focal: focal.map((length) => side * length),
      centre: combined(0.5, [width, height], side, shift),
      size: [width, height],
    };
  }
}
