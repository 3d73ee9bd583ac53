// Blends the Gaussians, back to front, into a picture of its own, and stretches that over the canvas.

const TEXTURE_WIDTH = 4096;
const UNITS = { shapes: 0, colours: 1, order: 2, picture: 3 };

const STRETCH_VERTEX_SHADER = `#version 300 es
out vec2 place;
void main() {
  place = vec2(gl_VertexID & 1, gl_VertexID >> 1) * 2.0;
  gl_Position = vec4(2.0 * place - 1.0, 0.0, 1.0);
}`;
const STRETCH_FRAGMENT_SHADER = `#version 300 es
precision highp float;
uniform highp sampler2D picture;
in vec2 place;
out vec4 colour;
void main() {
  vec4 blended = texture(picture, place);
  // Half floats round an opaque background a little, and a browser takes no colour above its opacity.
  float opacity = blended.a > 0.99 ? 1.0 : blended.a;
  colour = vec4(min(blended.rgb, opacity), opacity);
}`;

function linkProgram(gl, vertexSource, fragmentSource) {
  const program = gl.createProgram();
  for (const [kind, source] of [[gl.VERTEX_SHADER, vertexSource], [gl.FRAGMENT_SHADER, fragmentSource]]) {
    const shader = gl.createShader(kind);
    gl.shaderSource(shader, source);
    gl.compileShader(shader);
    gl.attachShader(program, shader);
  }
  gl.linkProgram(program);
  if (!gl.getProgramParameter(program, gl.LINK_STATUS)) throw new Error(gl.getProgramInfoLog(program));
  gl.useProgram(program);
  for (const [name, unit] of Object.entries(UNITS)) gl.uniform1i(gl.getUniformLocation(program, name), unit);
  return program;
}

// Two triangles for each Gaussian. Instances of so few vertices would leave most of a GPU idle.
function rectangleIndices(count) {
  const corners = [0, 1, 2, 2, 1, 3];
  return new Uint32Array(6 * count).map((_, i) => 4 * Math.floor(i / 6) + corners[i % 6]);
}

class Renderer {
  // Without a `background`, the canvas is transparent behind the scene.
  constructor(gl, shaders, { count, bases, antialiased, shapes, colours }, background) {
    Object.assign(this, { gl, count, size: [0, 0] });
    this.stretch = linkProgram(gl, STRETCH_VERTEX_SHADER, STRETCH_FRAGMENT_SHADER);
    this.splat = linkProgram(gl, ...shaders);
    gl.uniform1i(this.uniform("bases"), bases);
    gl.uniform1i(this.uniform("antialiased"), antialiased);
    // In eight bits, faint Gaussians round away.
    const hasFloats = gl.getExtension("EXT_color_buffer_float") ?? gl.getExtension("EXT_color_buffer_half_float");
    this.pictureFormat = hasFloats ? [gl.RGBA16F, gl.HALF_FLOAT] : [gl.RGBA8, gl.UNSIGNED_BYTE];
    this.framebuffer = gl.createFramebuffer();
    for (const unit of Object.values(UNITS)) this.makeTexture(unit);
    this.upload(UNITS.shapes, gl.RGBA32F, gl.RGBA, gl.FLOAT, shapes, 4);
    this.upload(UNITS.colours, gl.RGBA8, gl.RGBA, gl.UNSIGNED_BYTE, colours, 4);
    gl.bindBuffer(gl.ELEMENT_ARRAY_BUFFER, gl.createBuffer());
    gl.bufferData(gl.ELEMENT_ARRAY_BUFFER, rectangleIndices(count), gl.STATIC_DRAW);
    gl.clearColor(...(background ? [...background, 1] : [0, 0, 0, 0]));
    gl.blendFunc(gl.ONE, gl.ONE_MINUS_SRC_ALPHA);
    if (gl.getError() !== gl.NO_ERROR) throw new Error("the scene does not fit this device's graphics memory");
  }

  uniform(name) {
    return this.gl.getUniformLocation(this.splat, name);
  }

  makeTexture(unit) {
    const { gl } = this;
    const [texture, filter] = [gl.createTexture(), unit === UNITS.picture ? gl.LINEAR : gl.NEAREST];
    gl.activeTexture(gl.TEXTURE0 + unit);
    gl.bindTexture(gl.TEXTURE_2D, texture);
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MIN_FILTER, filter);
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MAG_FILTER, filter);
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_WRAP_S, gl.CLAMP_TO_EDGE);
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_WRAP_T, gl.CLAMP_TO_EDGE);
    if (unit !== UNITS.picture) return;
    gl.bindFramebuffer(gl.FRAMEBUFFER, this.framebuffer);
    gl.framebufferTexture2D(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0, gl.TEXTURE_2D, texture, 0);
  }

  upload(unit, storage, format, type, values, channels) {
    const { gl } = this;
    const rows = values.length / channels / TEXTURE_WIDTH;
    gl.activeTexture(gl.TEXTURE0 + unit);
    gl.texImage2D(gl.TEXTURE_2D, 0, storage, TEXTURE_WIDTH, rows, 0, format, type, values);
  }

  setOrder(order) {
    const { gl } = this;
    this.upload(UNITS.order, gl.R32UI, gl.RED_INTEGER, gl.UNSIGNED_INT, order, 1);
  }

  draw({ axes, eye, focal, centre, size }) {
    const { gl } = this;
    if (String(size) !== String(this.size)) {
      const [storage, type] = this.pictureFormat;
      gl.activeTexture(gl.TEXTURE0 + UNITS.picture);
      gl.texImage2D(gl.TEXTURE_2D, 0, storage, ...size, 0, gl.RGBA, type, null);
      this.size = size;
    }
    gl.bindFramebuffer(gl.FRAMEBUFFER, this.framebuffer);
    gl.viewport(0, 0, ...size);
    gl.clear(gl.COLOR_BUFFER_BIT);
    gl.enable(gl.BLEND);
    gl.useProgram(this.splat);
    gl.uniformMatrix3fv(this.uniform("axes"), false, axes.flat());
    gl.uniform3fv(this.uniform("eye"), eye);
    for (const [name, pair] of Object.entries({ focal, centre, size })) gl.uniform2fv(this.uniform(name), pair);
    gl.drawElements(gl.TRIANGLES, 6 * this.count, gl.UNSIGNED_INT, 0);

    gl.bindFramebuffer(gl.FRAMEBUFFER, null);
    gl.viewport(0, 0, gl.drawingBufferWidth, gl.drawingBufferHeight);
    gl.disable(gl.BLEND);
    gl.useProgram(this.stretch);
    gl.drawArrays(gl.TRIANGLES, 0, 3);
  }
}
