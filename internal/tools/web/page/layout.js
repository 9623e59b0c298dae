// Where the map puts its cards. It depends only on the groups' sizes, so a change of health moves nothing.

const pitches = [32, 28, 26, 24, 22, 20, 18, 16, 13, 11, 9, 8];
const narrowestCard = 84;

// layOut returns the arrangement with the largest tiles that needs no scrolling, or else the shortest.
export function layOut(groups, width, height) {
  const sizes = groups.map((group) => group.nodes.length);
  const median = sizes.toSorted((a, b) => a - b)[sizes.length >> 1];
  let best;
  for (const pitch of pitches) {
    // Roomy cards also have room for their titles and counts.
    const most = Math.max(1, Math.min(sizes.length, Math.floor(width / Math.max(narrowestCard, pitch * 7))));
    const hopeless = (sizes.length / most) * pitch > height;
    if (hopeless && pitch !== pitches.at(-1)) continue;
    best = undefined;
    for (let across = most; across >= 1; across--) {
      const plan = { pitch, across, width, median };
      plan.height = flow(sizes, plan, () => {});
      if (!best || plan.height < best.height) best = plan;
    }
    if (best.height <= height) break;
  }
  const cards = [];
  let first = 0;
  flow(sizes, best, (x, y, w, h, perLine) => {
    const group = groups[cards.length];
    cards.push({ group, first, x, y, width: w, height: h, perLine });
    first += group.nodes.length;
  });
  for (const row of Map.groupBy(cards, (card) => card.y).values()) {
    const tallest = Math.max(...row.map((card) => card.height));
    for (const card of row) card.height = tallest;
  }
  return { ...best, ...spacing(best.pitch), cards };
}

const spacing = (pitch) => (pitch >= 15 ? { gap: 10, pad: 9, head: 30 } : { gap: 4, pad: 4, head: 19 });

// flow places the groups in rows, and returns their height. One far larger than most takes several columns.
function flow(sizes, { pitch, across, width, median }, place) {
  const { gap, pad, head } = spacing(pitch);
  const column = Math.floor((width - gap) / across);
  let [used, y, tallest] = [0, gap, 0];
  for (const size of sizes) {
    const span = Math.min(across, Math.ceil(size / Math.max(3 * median, 40)));
    if (used + span > across) [used, y, tallest] = [0, y + tallest + gap, 0];
    const w = span * column - gap;
    const perLine = Math.max(1, Math.floor((w - 2 * pad + 1) / pitch));
    const h = head + Math.ceil(size / perLine) * pitch + pad - 2;
    place(gap + used * column, y, w, h, perLine);
    used += span;
    tallest = Math.max(tallest, h);
  }
  return y + tallest + gap;
}
