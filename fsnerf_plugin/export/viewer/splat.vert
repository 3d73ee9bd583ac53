#version 300 es
// One corner of the rectangle around a Gaussian, projected by the same rules as in training.
precision highp float;
precision highp int;

uniform highp usampler2D order;
uniform highp sampler2D shapes;
uniform highp sampler2D colours;
uniform int bases;
uniform bool antialiased;
uniform mat3 axes; // columns: the camera's right, down and forward
uniform vec3 eye;
uniform vec2 focal, centre, size;

out vec2 sigmas;
// All four corners have the same paint. Saying so would make Metal rewrite the index buffer at every draw.
out vec4 paint;

const float NEAR = 0.01, BLUR = 0.3, LEAST_ALPHA = 1.0 / 255.0;

// Textures are 4096 wide.
ivec2 texel(int index) {
  return ivec2(index & 4095, index >> 12);
}

vec3 harmonic(int index) {
  return texelFetch(colours, texel(index), 0).rgb * (255.0 / 128.0) - 1.0;
}

vec3 colourAlong(vec3 direction, int gaussian) {
  int i = gaussian * (bases + 1);
  float x = direction.x, y = direction.y, z = direction.z, xx = x * x, yy = y * y, zz = z * z;
  vec3 sum = 0.5 + 0.2820948 / 0.15 * (texelFetch(colours, texel(i), 0).rgb - 0.5);
  if (bases >= 3) {
    sum += 0.4886025 * (z * harmonic(i + 2) - y * harmonic(i + 1) - x * harmonic(i + 3));
  }
  if (bases >= 8) {
    sum += 1.0925484 * (x * y * harmonic(i + 4) - y * z * harmonic(i + 5) - x * z * harmonic(i + 7))
      + 0.3153916 * (3.0 * zz - 1.0) * harmonic(i + 6)
      + 0.5462742 * (xx - yy) * harmonic(i + 8);
  }
  if (bases >= 15) {
    sum += -0.5900436 * (y * (3.0 * xx - yy) * harmonic(i + 9) + x * (xx - 3.0 * yy) * harmonic(i + 15))
      + 1.4453057 * z * (2.0 * x * y * harmonic(i + 10) + (xx - yy) * harmonic(i + 14))
      - 0.4570458 * (5.0 * zz - 1.0) * (y * harmonic(i + 11) + x * harmonic(i + 13))
      + 0.3731763 * z * (5.0 * zz - 3.0) * harmonic(i + 12);
  }
  return max(sum, 0.0);
}

void main() {
  gl_Position = vec4(0.0, 0.0, 2.0, 1.0); // clipped, unless the end is reached
  int gaussian = int(texelFetch(order, texel(gl_VertexID >> 2), 0).r);
  vec4 meanAndOpacity = texelFetch(shapes, texel(3 * gaussian), 0);
  vec3 offset = meanAndOpacity.xyz - eye, seen = offset * axes;
  if (seen.z < NEAR) return;

  vec3 diagonal = texelFetch(shapes, texel(3 * gaussian + 1), 0).xyz;
  vec3 mixed = texelFetch(shapes, texel(3 * gaussian + 2), 0).xyz;
  mat3 covariance = mat3(diagonal.x, mixed.x, mixed.y, mixed.x, diagonal.y, mixed.z, mixed.y, mixed.z, diagonal.z);
  // Far outside the picture, the Jacobian would smear a Gaussian across it.
  vec2 slope = clamp(seen.xy / seen.z, (-0.15 * size - centre) / focal, (1.15 * size - centre) / focal);
  vec3 u = focal.x / seen.z * (axes[0] - slope.x * axes[2]), v = focal.y / seen.z * (axes[1] - slope.y * axes[2]);
  float a = dot(u, covariance * u), b = dot(u, covariance * v), c = dot(v, covariance * v);

  float halfGap = length(vec2(0.5 * (a - c), b));
  vec2 sharp = max(0.5 * (a + c) + vec2(halfGap, -halfGap), 0.0), variances = sharp + BLUR;
  float opacity = meanAndOpacity.w * (antialiased ? sqrt(sharp.x / variances.x * sharp.y / variances.y) : 1.0);
  vec2 middle = focal * seen.xy / seen.z + centre;
  float radius = ceil(3.0 * sqrt(variances.x));
  if (opacity < LEAST_ALPHA || any(greaterThan(abs(middle - 0.5 * size), 0.5 * size + radius))) return;

  vec2 longAxis = a > c ? vec2(0.5 * (a - c) + halfGap, b) : vec2(b, 0.5 * (c - a) + halfGap);
  longAxis = halfGap > 1e-6 ? normalize(longAxis) : vec2(1.0, 0.0);
  vec2 corner = vec2(gl_VertexID & 1, (gl_VertexID >> 1) & 1) * 2.0 - 1.0;
  sigmas = corner * sqrt(2.0 * log(opacity / LEAST_ALPHA));
  vec2 pixel = middle + mat2(longAxis, -longAxis.y, longAxis.x) * (sigmas * sqrt(variances));
  paint = vec4(colourAlong(normalize(offset), gaussian), opacity);
  gl_Position = vec4((2.0 * pixel / size - 1.0) * vec2(1.0, -1.0), 0.0, 1.0);
}
