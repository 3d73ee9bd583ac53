// Orders Gaussians from the farthest to the nearest along `forward`, with a radix sort in two passes.
function backToFront(means, [x, y, z]) {
  const count = means.length / 3;
  const depths = new Float32Array(count);
  const keys = new Int32Array(depths.buffer);
  let order = new Uint32Array(inWholeRows(count));
  let sorted = new Uint32Array(order.length);
  for (let i = 0; i < count; i++) {
    depths[i] = x * means[3 * i] + y * means[3 * i + 1] + z * means[3 * i + 2];
    // Read as unsigned, a float's bits now fall as its value rises.
    if (keys[i] >= 0) keys[i] ^= 0x7fffffff;
    // Of two at one depth, training draws the earlier in front.
    order[i] = count - 1 - i;
  }
  for (const shift of [0, 16]) {
    const starts = new Uint32Array(0x10001);
    for (let i = 0; i < count; i++) starts[((keys[i] >>> shift) & 0xffff) + 1]++;
    for (let digit = 1; digit < starts.length; digit++) starts[digit] += starts[digit - 1];
    for (let i = 0; i < count; i++) sorted[starts[(keys[order[i]] >>> shift) & 0xffff]++] = order[i];
    [order, sorted] = [sorted, order];
  }
  return order;
}
