// What the orbit and the walk share. `view` is where the camera is going, and `shown` is where it has got to.
//
// Drags and pans are in short sides of the window, to the right and down, and the scene follows the hand.

const GLIDE_MILLISECONDS = 600;
const KEY_STEP = 0.05;

const wantsStillness = () => matchMedia("(prefers-reduced-motion: reduce)").matches;

function between(from, to, share) {
  const mix = (a, b) => (Array.isArray(a) ? combined(1 - share, a, share, b) : a + share * (b - a));
  return Object.fromEntries(Object.keys(from).map((name) => [name, mix(from[name], to[name])]));
}

class Camera {
  // `stage` has the window's `size`, the room that the bars take at its `top` and `bottom`, the `gaussians`, and
  // the `photoFocal` of page.py.
  constructor(stage) {
    this.stage = stage;
    this.playing = false;
  }

  // A glide carries on, to the changed view.
  change(fields) {
    this.view = { ...this.view, ...fields };
    if (!this.glide) this.shown = this.view;
  }

  glideTo(fields) {
    this.glide = wantsStillness() ? null : { from: this.shown, start: performance.now() };
    this.change(fields);
  }

  // Returns whether the camera moved by itself.
  advance() {
    const [now, { glide, playing, lastPlayed }] = [performance.now(), this];
    this.lastPlayed = playing ? now : undefined;
    if (playing) this.play(Math.min(now - (lastPlayed ?? now), 250) / 1000);
    if (glide) {
      const time = (now - glide.start) / GLIDE_MILLISECONDS;
      if (time >= 1) this.glide = null;
      this.shown = time >= 1 ? this.view : between(glide.from, this.view, time * time * (3 - 2 * time));
    }
    return Boolean(glide || playing);
  }

  surfaceAt(pixel, view = this.view, near = NEAR) {
    const [{ gaussians, photoFocal }, pinhole] = [this.stage, this.pinhole(view)];
    return gaussians ? surfaceAlong(gaussians, pinhole.eye, rayThrough(pinhole, pixel), photoFocal, near) : null;
  }

  inPixels(dx, dy) {
    const side = Math.min(...this.stage.size);
    return [dx * side, dy * side];
  }
}
