// Joins the page's elements to the viewer.

function showStill(reason) {
  element("note").textContent = `This is a still picture. ${reason}`;
  document.body.dataset.state = "still";
}

function showFailure(error) {
  console.error(error);
  showStill("The 3D scene could not be drawn. Reload the page or try another browser, or ask for the file again.");
}

// Returns what to call after each frame.
function connectControls(settings, camera, viewer) {
  const byHand = (action, isUnderstood = true) => (...amounts) => {
    camera.playing = false;
    action(...amounts);
    element("hint").classList.toggle("understood", isUnderstood);
    update();
    viewer.moved();
  };
  const update = settings.path ? connectWalk(camera, byHand) : connectViewpoints(camera, settings);
  const ruler = connectRuler(camera, settings.millimetresPerUnit);
  const move = {
    ...Object.fromEntries(["drag", "pan", "zoom", "arrow"].map((name) => [name, byHand(camera[name].bind(camera))])),
    click(pixel) {
      camera.playing = false;
      if (ruler.isOn) ruler.mark(pixel);
    },
    doubleClick: (pixel) => ruler.isOn || byHand(() => camera.focus(pixel))(),
  };
  element("previous").onclick = byHand(() => camera.step(-1));
  element("next").onclick = byHand(() => camera.step(1));
  element("reset").onclick = byHand(() => camera.reset(), false);
  connectFullScreen();

  const buttons = { p: "previous", n: "next", r: "reset", f: "full-screen", m: "ruler", " ": "play" };
  const actions = Object.entries(buttons)
    .filter(([, id]) => element(id)?.hidden === false)
    .map(([key, id]) => [key, () => element(id).click()]);
  shareScrolling();
  listenToPointers(element("scene"), move);
  listenToWheel(element("scene"), move);
  listenToKeys(move, { ...Object.fromEntries(actions), escape: () => ruler.switchTo(false) });
  showHint(camera);
  update();
  return () => {
    update();
    ruler.draw();
  };
}

function main() {
  const canvas = element("scene");
  const gl = canvas.getContext("webgl2", { antialias: false, depth: false });
  if (!gl || !window.DecompressionStream) {
    showStill("To look around in 3D, open the file in a recent browser with WebGL2 on.");
    return;
  }
  const settings = JSON.parse(canvas.dataset.settings);
  const shaders = [element("vertex-shader").text, element("fragment-shader").text];
  const worker = new Worker(URL.createObjectURL(new Blob([element("worker").text], { type: "text/javascript" })));
  const camera = new (settings.path ? WalkCamera : OrbitCamera)({ photoFocal: settings.photoFocal }, settings);
  camera.playing = settings.plain && !wantsStillness();
  const measure = () => {
    const size = [canvas.clientWidth, canvas.clientHeight].map((side) => Math.max(side, 1));
    Object.assign(camera.stage, { size, ...roomOfBars() });
  };
  const onDrawn = () => {
    document.body.dataset.state = "live";
    afterFrame();
  };
  const page = { canvas, worker, measure, onDrawn, onFailure: showFailure };
  const viewer = new Viewer(page, camera, (gaussians) => new Renderer(gl, shaders, gaussians, settings.background));
  const afterFrame = connectControls(settings, camera, viewer);
  measure();
  worker.postMessage({ spz: element("spz").text });
}

try {
  main();
} catch (error) {
  showFailure(error);
}
