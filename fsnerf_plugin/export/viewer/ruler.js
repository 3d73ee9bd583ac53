// Measures the straight distance between two points of the surface.

function inWords(millimetres) {
  if (millimetres < 999.95) return `${millimetres.toFixed(1)} mm`;
  return `${(millimetres / 1000).toFixed(millimetres < 9999.5 ? 3 : 2)} m`;
}

class Ruler {
  // `parts` has the `button` that switches it on, the `prompt`, and the drawing's `line`, two `ends` and `label`.
  constructor(parts, camera, millimetresPerUnit) {
    Object.assign(this, { parts, camera, millimetresPerUnit, points: [], isOn: false });
    parts.button.onclick = () => this.switchTo(!this.isOn);
  }

  switchTo(isOn) {
    Object.assign(this, { isOn, points: [] });
    this.parts.button.setAttribute("aria-pressed", isOn);
    document.body.classList.toggle("measuring", isOn);
    this.tell();
  }

  mark(pixel) {
    const point = this.camera.surfaceAt(pixel, this.camera.shown);
    if (point) this.points = this.points.length === 1 ? [...this.points, point] : [point];
    this.tell(point ? "" : "There is no surface there. ");
  }

  tell(fault = "") {
    const { points, parts } = this;
    const length = points.length === 2 ? inWords(this.millimetresPerUnit * apart(...points)) : "";
    parts.label.textContent = length;
    const prompts = ["Choose a point to measure from", "Choose the second point", `${length} in a straight line`];
    parts.prompt.textContent = fault + prompts[points.length];
    this.draw();
  }

  draw() {
    const { line, ends, label } = this.parts;
    const pinhole = this.camera.pinhole();
    const [a, b] = this.points.map((point) => projected(pinhole, point)).map((at) => (at[2] > 0 ? at : null));
    const place = (part, attributes) => {
      part.style.display = attributes ? "" : "none";
      for (const [name, value] of Object.entries(attributes ?? {})) part.setAttribute(name, value);
    };
    [a, b].forEach((at, i) => place(ends[i], at && { cx: at[0], cy: at[1] }));
    place(line, a && b && { x1: a[0], y1: a[1], x2: b[0], y2: b[1] });
    place(label, a && b && { x: (a[0] + b[0]) / 2, y: (a[1] + b[1]) / 2 - 12 });
  }
}
