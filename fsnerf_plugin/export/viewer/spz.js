// Unpacks SPZ version 2 into the textures that splat.vert reads.

const TEXTURE_WIDTH = 4096;

function inWholeRows(texels) {
  return Math.ceil(texels / TEXTURE_WIDTH) * TEXTURE_WIDTH;
}

async function gunzip(base64) {
  const text = atob(base64);
  const packed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
  const stream = new Response(packed).body.pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).arrayBuffer();
}

// The file has x, y and z, and w is positive.
function quaternion(bytes) {
  const xyz = Array.from(bytes, (byte) => byte / 127.5 - 1);
  return [...xyz, Math.sqrt(Math.max(0, 1 - Math.hypot(...xyz) ** 2))];
}

// The entries xx, yy, zz, a gap, then xy, xz, yz.
function covariance([x, y, z, w], variances) {
  const rows = [
    [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)],
    [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)],
    [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)],
  ];
  const entry = (i, j) => variances.reduce((sum, variance, k) => sum + variance * rows[i][k] * rows[j][k], 0);
  return [entry(0, 0), entry(1, 1), entry(2, 2), 0, entry(0, 1), entry(0, 2), entry(1, 2)];
}

// `shapes` has three texels for each Gaussian: its mean and opacity, then its covariance. `colours` keeps the file's
// bytes, in one texel for the base colour and one for each harmonic.
async function readSpz(base64) {
  const buffer = await gunzip(base64);
  const [bytes, view] = [new Uint8Array(buffer), new DataView(buffer)];
  const count = view.getUint32(8, true);
  const bases = (bytes[12] + 1) ** 2 - 1;
  const step = 2 ** -bytes[13];
  const [positions, alphas, baseColours, scales, rotations, harmonics] = [0, 9, 10, 13, 16, 19].map(
    (before) => 16 + before * count,
  );
  const means = new Float32Array(3 * count);
  const shapes = new Float32Array(4 * inWholeRows(3 * count));
  const colours = new Uint8Array(4 * inWholeRows((bases + 1) * count));
  const variances = [0, 0, 0];
  for (let i = 0; i < count; i++) {
    for (let k = 0; k < 3; k++) {
      const at = positions + 9 * i + 3 * k;
      shapes[12 * i + k] = means[3 * i + k] = step * (view.getUint16(at, true) + 65536 * view.getInt8(at + 2));
      variances[k] = Math.exp(2 * (bytes[scales + 3 * i + k] / 16 - 10));
      colours[4 * (bases + 1) * i + k] = bytes[baseColours + 3 * i + k];
      for (let basis = 0; basis < bases; basis++) {
        colours[4 * ((bases + 1) * i + 1 + basis) + k] = bytes[harmonics + 3 * (bases * i + basis) + k];
      }
    }
    shapes[12 * i + 3] = bytes[alphas + i] / 255;
    shapes.set(covariance(quaternion(bytes.subarray(rotations + 3 * i, rotations + 3 * i + 3)), variances), 12 * i + 4);
  }
  return { means, gaussians: { count, bases, antialiased: Boolean(bytes[14] & 1), shapes, colours } };
}
