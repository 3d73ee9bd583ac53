// Finds the surface under a pixel, by the rule of `SplatCloud.surface_depth`.

const SURFACE_OPACITY = 0.25;
const NEAR = 0.01;
// The variance, in square pixels, that splat.vert adds to each Gaussian.
const BLUR = 0.3;

// Returns the point, or null if the pixel is empty.
function surfaceAt({ count, shapes, antialiased }, pinhole, pixel) {
  const ray = rayThrough(pinhole, pixel);
  const axes = axesOf({ yaw: Math.atan2(ray[0], ray[1]), pitch: Math.atan2(ray[2], Math.hypot(ray[0], ray[1])) });
  const [[ex, ey, ez], [dx, dy, dz]] = [pinhole.eye, axes[2]];
  const blurAtOne = BLUR / pinhole.focal[0] ** 2;
  const hits = [];
  for (let at = 0; at < 12 * count; at += 12) {
    const x = shapes[at] - ex, y = shapes[at + 1] - ey, z = shapes[at + 2] - ez;
    const along = x * dx + y * dy + z * dz;
    const blur = blurAtOne * along * along;
    // No direction has more variance than the covariance's trace.
    const reach = 11 * (shapes[at + 4] + shapes[at + 5] + shapes[at + 6] + blur);
    if (along < NEAR || x * x + y * y + z * z - along * along > reach) continue;
    const hit = crossing(shapes.subarray(at + 3, at + 11), inAxes(axes, [x, y, z]), axes, blur, antialiased);
    if (hit.alpha >= 1 / 255) hits.push({ ...hit, order: dot([x, y, z], pinhole.axes[2]) });
  }
  let clear = 1;
  const first = hits.sort((a, b) => a.order - b.order).find(({ alpha }) => (clear *= 1 - alpha) < 1 - SURFACE_OPACITY);
  return first?.distance > 0 ? combined(1, pinhole.eye, first.distance, axes[2]) : null;
}

// A Gaussian's opacity along the third axis, and how far along that it is densest. This needs no inverse of the whole
// covariance, which a flat Gaussian lacks.
function crossing([opacity, xx, yy, zz, , xy, xz, yz], [u, v, along], axes, blur, antialiased) {
  const [withU, withV] = axes.map((axis) => inAxes(axes, inAxes([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]], axis)));
  const [a, b, c] = [withU[0] + blur, withU[1], withV[1] + blur];
  const determinant = a * c - b * b;
  const solved = [(c * u - b * v) / determinant, (a * v - b * u) / determinant];
  const thinning = antialiased ? Math.sqrt(Math.max(withU[0] * withV[1] - b * b, 0) / determinant) : 1;
  return {
    alpha: thinning * opacity * Math.exp(-0.5 * dot(solved, [u, v])),
    distance: along - dot(solved, [withU[2], withV[2]]),
  };
}
