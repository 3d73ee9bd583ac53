// Joins the page's elements to the viewer.

const element = (id) => document.getElementById(id);

function showStill(reason) {
  element("note").textContent = `This is a still picture. ${reason}`;
  document.body.dataset.state = "still";
}

function showFailure(error) {
  console.error(error);
  showStill("The 3D scene could not be drawn. Reload the page or try another browser, or ask for the file again.");
}

function connectControls({ viewpoints, opening }, camera, viewer) {
  const byHand = (action) => (...amounts) => {
    camera[action](...amounts);
    element("hint").classList.add("understood");
    viewer.moved();
  };
  const move = { orbit: byHand("orbit"), pan: byHand("pan"), zoom: byHand("zoom") };
  listenToPointers(element("scene"), move);
  listenToWheel(element("scene"), move);
  listenToKeys(move, { p: element("previous"), n: element("next"), r: element("reset"), f: element("full-screen") });

  let current;
  const select = (index) => {
    current = (index + viewpoints.length) % viewpoints.length;
    element("count").textContent = `Photo ${current + 1} of ${viewpoints.length}`;
    element("photo").textContent = element("photo").title = viewpoints[current].name;
  };
  const visit = (index) => {
    select(index);
    camera.glideTo(viewpoints[current]);
    viewer.moved();
  };
  select(opening);
  element("previous").onclick = () => visit(current - 1);
  element("next").onclick = () => visit(current + 1);
  element("reset").onclick = () => {
    visit(opening);
    element("hint").classList.remove("understood");
  };
  // An iPhone has no full screen for pages.
  element("full-screen").hidden = !document.fullscreenEnabled;
  element("full-screen").onclick = () =>
    document.fullscreenElement ? document.exitFullscreen() : document.documentElement.requestFullscreen();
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
  const page = { canvas, worker, onDrawn: () => (document.body.dataset.state = "live"), onFailure: showFailure };
  const camera = new OrbitCamera(settings);
  const viewer = new Viewer(page, camera, (gaussians) => new Renderer(gl, shaders, gaussians, settings.background));
  connectControls(settings, camera, viewer);
  worker.postMessage({ spz: element("spz").text });
}

try {
  main();
} catch (error) {
  showFailure(error);
}
