// Unpacks and sorts off the main thread, so that the page keeps answering.

let means;

onmessage = async ({ data }) => {
  try {
    if ("spz" in data) {
      const scene = await readSpz(data.spz);
      means = scene.means;
      postMessage({ gaussians: scene.gaussians }, [scene.gaussians.shapes.buffer, scene.gaussians.colours.buffer]);
    } else {
      const order = backToFront(means, data.forward);
      postMessage({ order, forward: data.forward }, [order.buffer]);
    }
  } catch (error) {
    postMessage({ error: String(error) });
  }
};
