// Finds the surface under a pixel, by the rule of runs/picking.py and `SplatCloud.clicked_depth`, so that the ruler
// agrees with the scale that was set there.

const [SOLID_OPACITY, HAZE_ENDS, FRONT_OPACITY] = [0.4, 0.8, 0.2];
const PATCH = [-1, 0, 1].flatMap((y) => [-1, 0, 1].map((x) => [x, y]));
const NEAR = 0.01;
// The variance, in square pixels, that splat.vert adds to each Gaussian.
const BLUR = 0.3;

// Returns the point, or null if there is none beyond `near`. The ray is as thick as 3 by 3 pixels of a photo.
function surfaceAlong({ count, shapes, antialiased }, eye, ray, photoFocal, near) {
  const axes = axesOf(anglesOf(ray));
  const [[ex, ey, ez], [dx, dy, dz]] = [eye, axes[2]];
  const close = [];
  for (let at = 0; at < 12 * count; at += 12) {
    const x = shapes[at] - ex, y = shapes[at + 1] - ey, z = shapes[at + 2] - ez;
    const along = x * dx + y * dy + z * dz;
    // No direction has more variance than the covariance's trace.
    const reach = 11 * (shapes[at + 4] + shapes[at + 5] + shapes[at + 6] + (along / photoFocal) ** 2);
    if (along < near || x * x + y * y + z * z - along * along > reach) continue;
    const hits = crossings(shapes.subarray(at + 3, at + 11), inAxes(axes, [x, y, z]), axes, photoFocal, antialiased);
    close.push({ along, hits });
  }
  close.sort((a, b) => a.along - b.along);
  const reaching = (opacity, start) => {
    const depths = PATCH.map((_, i) => {
      let clear = 1;
      const first = close.find(({ along, hits }) => along > start && (clear *= 1 - hits[i].alpha) < 1 - opacity);
      return first?.hits[i].depth;
    }).filter((depth) => depth > 0);
    return depths.sort((a, b) => a - b)[(depths.length - 1) >> 1] ?? Infinity;
  };
  const solid = reaching(SOLID_OPACITY, near);
  if (solid === Infinity) return null;
  return combined(1, eye, Math.min(reaching(FRONT_OPACITY, Math.max(HAZE_ENDS * solid, near)), solid), axes[2]);
}

// A Gaussian's opacity in each pixel of the patch, and the depth at which it is densest there. This needs no inverse
// of the whole covariance, which a flat Gaussian lacks.
function crossings([opacity, xx, yy, zz, , xy, xz, yz], [u, v, along], axes, focal, antialiased) {
  const [withU, withV] = axes.map((axis) => inAxes(axes, inAxes([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]], axis)));
  const pixel = along / focal;
  const [a, b, c] = [withU[0] + BLUR * pixel ** 2, withU[1], withV[1] + BLUR * pixel ** 2];
  const determinant = a * c - b * b;
  const thinning = antialiased ? Math.sqrt(Math.max(withU[0] * withV[1] - b * b, 0) / determinant) : 1;
  return PATCH.map(([x, y]) => {
    const offset = [u - x * pixel, v - y * pixel];
    const solved = [(c * offset[0] - b * offset[1]) / determinant, (a * offset[1] - b * offset[0]) / determinant];
    const alpha = thinning * opacity * Math.exp(-0.5 * dot(solved, offset));
    return { alpha: alpha < 1 / 255 ? 0 : alpha, depth: along - dot(solved, [withU[2], withV[2]]) };
  });
}
