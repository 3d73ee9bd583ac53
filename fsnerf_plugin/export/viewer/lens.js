// Pinhole cameras in a world with +z up, and how a photo's lens is fitted to a window.

const DEGREE = Math.PI / 180;
// A subject takes at most this share of the room between the bars, as in viewpoints.py.
const MOST_FILL = 0.9;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const wrapped = (angle) => Math.atan2(Math.sin(angle), Math.cos(angle));
const combined = (a, u, b, v) => u.map((value, i) => a * value + b * v[i]);
const minus = (u, v) => combined(1, u, -1, v);
const dot = (u, v) => u.reduce((sum, value, i) => sum + value * v[i], 0);
const apart = (u, v) => Math.hypot(...minus(u, v));

// The camera's right, down and forward.
function axesOf({ yaw, pitch, roll = 0 }) {
  const { sin, cos } = Math;
  const right = [cos(yaw), -sin(yaw), 0];
  const down = [sin(pitch) * sin(yaw), sin(pitch) * cos(yaw), -cos(pitch)];
  return [
    combined(cos(roll), right, sin(roll), down),
    combined(cos(roll), down, -sin(roll), right),
    [cos(pitch) * sin(yaw), cos(pitch) * cos(yaw), sin(pitch)],
  ];
}

const anglesOf = ([x, y, z]) => ({ yaw: Math.atan2(x, y), pitch: Math.atan2(z, Math.hypot(x, y)) });
const inAxes = (axes, vector) => axes.map((axis) => dot(axis, vector));
const fromAxes = (axes, parts) => [0, 1, 2].map((i) => dot(parts, axes.map((axis) => axis[i])));

// Sizes are those at a depth of 1. `span` is the subject's, or zero.
function lensOf({ fx, fy, cx, cy, width, height }, span = [0, 0]) {
  const [field, shift] = [[width / fx, height / fy], [(cx - width / 2) / fx, (cy - height / 2) / fy]];
  return { field, shift, aspect: fy / fx, span };
}

// The photo covers the window, since there is only fog beyond. A subject comes first, whole and between the bars.
function fitted({ field, shift, aspect, span }, { size, top, bottom }) {
  const [width, height] = size;
  const room = [width, Math.max(height - top - bottom, height / 2)];
  const covering = Math.max(width / field[0], height / field[1] / aspect);
  const fx = Math.min(covering, MOST_FILL * Math.min(room[0] / span[0], room[1] / span[1] / aspect));
  const lowered = span[0] ? clamp((top - bottom) / 2, -height / 4, height / 4) : 0;
  return {
    focal: [fx, fx * aspect],
    centre: [width / 2 + fx * shift[0], height / 2 + fx * aspect * shift[1] + lowered],
    size,
  };
}

// The step through a pixel that adds 1 to the depth.
function rayThrough({ axes, focal, centre }, [x, y]) {
  return fromAxes(axes, [(x - centre[0]) / focal[0], (y - centre[1]) / focal[1], 1]);
}

// The pixel of a point, and its depth.
function projected({ axes, eye, focal, centre }, point) {
  const [x, y, z] = inAxes(axes, minus(point, eye));
  return [centre[0] + (focal[0] * x) / z, centre[1] + (focal[1] * y) / z, z];
}

function resized(pinhole, size) {
  const scaled = (pair) => pair.map((value, i) => (value * size[i]) / pinhole.size[i]);
  return { ...pinhole, focal: scaled(pinhole.focal), centre: scaled(pinhole.centre), size };
}
