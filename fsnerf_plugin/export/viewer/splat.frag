#version 300 es
precision highp float;

in vec2 sigmas;
in vec4 paint;
out vec4 premultiplied;

void main() {
  float alpha = paint.a * exp(-0.5 * dot(sigmas, sigmas));
  premultiplied = alpha < 1.0 / 255.0 ? vec4(0.0) : alpha * vec4(paint.rgb, 1.0);
}
