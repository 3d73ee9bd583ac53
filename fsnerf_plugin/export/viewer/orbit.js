// A camera that turns about a pivot, within the limits of limits.py. A viewpoint is as in viewpoints.py.

const TURN_PER_SIDE = 90 * DEGREE;
const SECONDS_PER_TURN = 24;
const SECONDS_PER_SWAY = 10;
// Zooming stops when one pixel of a photo covers this many of the window.
const MOST_MAGNIFICATION = 3;
// How far past the limits of turning a zoom may take the camera.
const STRAY = 5 * DEGREE;

// A value that is already outside may come back, but go no further.
const held = (value, before, [low, high]) => clamp(value, Math.min(low, before), Math.max(high, before));
const eyeOf = (view) => combined(1, view.pivot, -view.distance, axesOf(view)[2]);

class OrbitCamera extends Camera {
  constructor(stage, { viewpoints, spans, opening, limits }) {
    super(stage);
    Object.assign(this, { limits, opening });
    this.views = viewpoints.map(({ pivot, distance, yaw, pitch, roll, ...lens }, i) => ({
      pivot, distance, yaw, pitch, roll, ...lensOf(lens, spans?.[i]),
    }));
    this.change(this.viewAt(opening));
  }

  // Takes over a viewpoint's limits too. Its yaw comes the short way round.
  viewAt(index) {
    const view = this.views[index];
    const turns = this.shown ? this.shown.yaw + wrapped(view.yaw - this.shown.yaw) - view.yaw : 0;
    Object.assign(this, { index, atViewpoint: true, pitches: this.limits.pitches[index] });
    this.yaws = this.limits.yaws?.[index].map((yaw) => yaw + turns) ?? [-Infinity, Infinity];
    return { ...view, yaw: view.yaw + turns };
  }

  step(count) {
    this.glideTo(this.viewAt((this.index + count + this.views.length) % this.views.length));
  }

  reset() {
    this.glideTo(this.viewAt(this.opening));
  }

  leave(fields) {
    this.atViewpoint = false;
    this.change(fields);
  }

  drag(dx, dy) {
    // A narrow range is spread over a whole drag.
    const [turn, tilt] = [[dx, this.yaws], [-dy, this.pitches]].map(
      ([share, [low, high]]) => share * clamp(1.5 * (high - low), TURN_PER_SIDE / 4, TURN_PER_SIDE),
    );
    const { yaw, pitch, roll } = this.view;
    this.leave({
      yaw: held(yaw + turn, yaw, this.yaws),
      pitch: held(pitch + tilt, pitch, this.pitches),
      // A photo's lean would look like a fault from anywhere else.
      roll: roll * Math.exp(-Math.hypot(turn, tilt) / (15 * DEGREE)),
    });
  }

  arrow(x, y) {
    this.drag(KEY_STEP * x, KEY_STEP * y);
  }

  pan(dx, dy) {
    const { axes, focal } = this.pinhole(this.view);
    const { pivot, distance } = this.view;
    const [x, y] = this.inPixels(dx, dy);
    const wanted = combined(1, pivot, -distance, fromAxes(axes, [x / focal[0], y / focal[1], 0]));
    this.leave({ pivot: this.keptNear(wanted) });
  }

  // The camera moves along the pixel's ray, so what is there stays there.
  zoom(wanted, pixel = this.pinhole(this.view).centre) {
    const pinhole = this.pinhole(this.view);
    const { pivot, distance } = this.view;
    const surface = this.surfaceAt(pixel);
    // Backing away from something very near would take many turns of the wheel.
    const depth = Math.max(surface ? projected(pinhole, surface)[2] : distance, wanted > 1 ? 0 : distance);
    const pointed = combined(1, pinhole.eye, depth, rayThrough(pinhole, pixel));
    const target = wanted < 1 && this.strays(pointed, this.retreat(pointed, wanted)) ? pivot : pointed;
    const factor = wanted > 1 ? this.approach(target, wanted, this.around(pixel)) : this.retreat(target, wanted);
    const moved = combined(1 - 1 / factor, target, 1 / factor, pivot);
    this.change({ distance: distance / factor });
    this.leave({ pivot: surface ? moved : this.keptNear(moved) });
  }

  // Looks at the surface under the pixel from nearer by, and turns about that from then on.
  focus(pixel) {
    const target = this.surfaceAt(pixel);
    if (!target) return;
    const { yaw, pitch } = anglesOf(minus(target, eyeOf(this.view)));
    const turn = wrapped(yaw - this.view.yaw);
    if (this.limits.yaws) this.pitches = this.pitches.map((limit) => limit + pitch - this.view.pitch);
    this.yaws = this.yaws.map((limit) => limit + turn);
    this.atViewpoint = false;
    const distance = apart(target, eyeOf(this.view)) / this.approach(target, 2);
    this.glideTo({ pivot: target, distance, yaw: this.view.yaw + turn, pitch, roll: 0 });
  }

  play(seconds) {
    const { yaw } = this.view;
    if (!this.limits.yaws) return this.leave({ yaw: yaw + (2 * Math.PI * seconds) / SECONDS_PER_TURN });
    const opening = this.views[this.opening].yaw;
    const [low, high] = this.yaws.map((limit) => opening + clamp(0.8 * (limit - opening), -30 * DEGREE, 30 * DEGREE));
    const [middle, reach] = [(low + high) / 2, (high - low) / 2];
    this.phase ??= Math.asin(clamp((yaw - middle) / reach, -1, 1));
    this.phase += (2 * Math.PI * seconds) / SECONDS_PER_SWAY;
    this.leave({ yaw: middle + reach * Math.sin(this.phase) });
  }

  // Before a plain backdrop, training hides a subject's ragged outline behind solid floaters of the backdrop's colour.
  surfaceAt(pixel, view = this.view) {
    const first = super.surfaceAt(pixel, view);
    const { pivot, distance, span } = this.views[this.opening];
    const radius = (distance * Math.hypot(...span)) / 2;
    if (!first || !radius || apart(first, pivot) < radius) return first;
    const second = super.surfaceAt(pixel, view, Math.max(apart(eyeOf(view), pivot) - radius, NEAR));
    return second && apart(second, pivot) < radius ? second : first;
  }

  // Backing away from a corner of the window could end under the ground, or wherever else turning may not go.
  strays(target, factor) {
    const eye = combined(1 - 1 / factor, target, 1 / factor, eyeOf(this.view));
    const { pivot, distance } = this.views[this.index];
    const offset = minus(pivot, eye);
    const { yaw, pitch } = anglesOf(offset);
    const isWithin = (angle, [low, high]) => low - STRAY < angle && angle < high + STRAY;
    const turned = this.view.yaw + wrapped(yaw - this.view.yaw);
    const looksRight = isWithin(pitch, this.pitches) && isWithin(turned, this.yaws);
    return !looksRight && Math.hypot(...offset) > Math.max(distance / 2, apart(eyeOf(this.view), pivot));
  }

  // The surfaces beside a pixel. They are kept for a moment, since a trackpad sends many turns of the wheel a second.
  around([x, y]) {
    if (performance.now() - this.beside?.time < 200) return this.beside.points;
    const pixels = [[1, 0], [-1, 0], [0, 1], [0, -1]].map((way) => combined(1, [x, y], 0.1, this.inPixels(...way)));
    this.beside = { points: pixels.map((pixel) => this.surfaceAt(pixel)).filter(Boolean), time: performance.now() };
    return this.beside.points;
  }

  // As much of a zoom in as stops short of the target and of the other points, where photos run out of detail.
  approach(target, factor, others = []) {
    const { eye, focal } = this.pinhole(this.view);
    const share = clamp(focal[0] / this.stage.photoFocal / MOST_MAGNIFICATION, 1 / 4, 1 / 2);
    const rooms = [target, ...others].map(
      (point) => apart(eye, point) - share * Math.min(...this.views.map((view) => apart(eyeOf(view), point))),
    );
    return clamp(1 / (1 - Math.min(...rooms) / apart(eye, target)), 1, factor);
  }

  // As much of a zoom out as stays near the photos. A window that crops its photo may back further away.
  retreat(target, factor) {
    const { eye, focal, size } = this.pinhole(this.view);
    const { pivot, distance, field, span } = this.views[this.index];
    const cropped = span[0] ? 1 : Math.max(...field.map((side, i) => (side * focal[i]) / size[i]));
    const room = Math.max(this.limits.retreat * Math.sqrt(cropped) * distance - apart(eye, pivot), 0);
    const comesBack = apart(combined(1 - 1 / factor, target, 1 / factor, eye), pivot) < apart(eye, pivot);
    return comesBack ? factor : Math.max(factor, 1 / (1 + room / apart(eye, target)));
  }

  // Keeps a pivot on the subject, or else so far inside some photo that most of the window is too.
  keptNear(wanted) {
    const { focal, size } = this.pinhole(this.view);
    const shown = size.map((side, i) => (this.view.distance * side) / focal[i]);
    const nearestTo = (point) =>
      this.views
        .map(({ pivot, distance, field, span, ...angles }) => {
          const [whole, kept] = span[0] ? [span, 0.25] : [field, 0.6];
          const sides = whole.map((side, i) => Math.max(distance * side - kept * shown[i], 0.2 * distance * side));
          const [axes, box] = [axesOf(angles), [...sides, Math.max(...sides)]];
          const inside = inAxes(axes, minus(point, pivot)).map((part, i) => clamp(part, -box[i] / 2, box[i] / 2));
          return combined(1, pivot, 1, fromAxes(axes, inside));
        })
        .reduce((best, other) => (apart(other, point) < apart(best, point) ? other : best));
    const [allowed, slack] = [nearestTo(wanted), apart(nearestTo(this.view.pivot), this.view.pivot)];
    const share = Math.min(slack / apart(wanted, allowed) || 0, 1);
    return combined(1 - share, allowed, share, wanted);
  }

  pinhole(view = this.shown) {
    return { axes: axesOf(view), eye: eyeOf(view), ...fitted(view, this.stage) };
  }
}
