// The hint and the toolbar.

const element = (id) => document.getElementById(id);

function showHint(camera) {
  const isTouch = matchMedia("(pointer: coarse)").matches;
  const zoom = isTouch ? "pinch to zoom" : window === top ? "scroll to zoom" : "click, then scroll to zoom";
  const focus = isTouch ? "double-tap" : "double-click";
  let phrases = ["Drag to turn", zoom, `${focus} a detail`, isTouch ? "two fingers to move" : "right-drag to move"];
  if (camera instanceof WalkCamera) {
    phrases = camera.sideways ? ["Drag sideways to walk", zoom] : ["Drag down to walk on", "sideways to look", zoom];
  }
  if (!isTouch) phrases.push("or use the arrow keys");
  const parts = phrases.map((textContent) => Object.assign(document.createElement("span"), { textContent }));
  element("hint").append(...parts.flatMap((part) => ["\u00a0\u00b7 ", part]).slice(1));
}

// The room that the bars take. Those of a plain page are not displayed, and take none.
function roomOfBars() {
  const [title, footer] = ["h1", "footer"].map((name) => document.querySelector(name).getBoundingClientRect());
  return { top: title.bottom, bottom: footer.height && innerHeight - footer.top };
}

// Each of these two returns what brings its part of the toolbar up to date.
function connectViewpoints(camera, { labels, noun }) {
  element("walk").remove();
  for (const [id, words] of [["previous", "Previous"], ["next", "Next"]]) nameButton(id, `${words} ${noun}`);
  return () => {
    const { atViewpoint, index } = camera;
    const count = `${noun[0].toUpperCase()}${noun.slice(1)} ${index + 1} of ${camera.views.length}`;
    setText("count", atViewpoint ? count : `${camera.views.length} ${noun}s`);
    setText("photo", (element("photo").title = atViewpoint ? labels[index] : ""));
  };
}

function connectWalk(camera, byHand) {
  nameButton("previous", "Walk back");
  nameButton("next", "Walk on");
  element("way").oninput = byHand(({ target }) => camera.walk(target.value * camera.length - camera.view.travel));
  element("play").onclick = () => {
    const playing = !camera.playing;
    byHand(() => (camera.playing = playing))();
  };
  setText("photo", "of the way");
  return () => {
    const share = camera.view.travel / camera.length || 0;
    element("way").value = share;
    element("play").setAttribute("aria-pressed", camera.playing);
    setText("count", `${Math.round(100 * share)}%`);
  };
}

function nameButton(id, words) {
  element(id).setAttribute("aria-label", words);
  element(id).title = `${words} (${id[0].toUpperCase()})`;
}

// A screen reader reads out each change.
function setText(id, text) {
  if (element(id).textContent !== text) element(id).textContent = text;
}

function connectRuler(camera, millimetresPerUnit) {
  const [line, first, second, label] = element("drawing").children;
  const parts = { button: element("ruler"), prompt: element("measure"), line, ends: [first, second], label };
  parts.button.hidden = !millimetresPerUnit;
  return new Ruler(parts, camera, millimetresPerUnit);
}

function connectFullScreen() {
  // An iPhone has no full screen for pages.
  element("full-screen").hidden = !document.fullscreenEnabled;
  element("full-screen").onclick = () =>
    document.fullscreenElement ? document.exitFullscreen() : document.documentElement.requestFullscreen();
}
