// The nodes as the page knows them, and what follows from them. Nothing here touches the document.

// natural returns a key by which r2 sorts before r10.
export const natural = (text) => text.replace(/\d+/g, (digits) => digits.padStart(20, "0"));
export const compare = (a, b) => (a < b ? -1 : a > b ? 1 : 0);

// A label may be called "constructor".
const labelOf = (node, key) => (Object.hasOwn(node.labels, key) ? node.labels[key] : "");

export const labelPairs = (node) => Object.entries(node.labels).map(([key, value]) => `${key}=${value}`);

// The conditions of a node that should be sending heartbeats.
const beating = new Set(["down", "unknown", "leaving", "maintenance", "healthy"]);

export class Fleet {
  byID = new Map();
  // sorted has the nodes by name, and keys the label keys in use.
  sorted = [];
  keys = [];
  loaded = false;

  // apply takes a frame from curatorctl, and reports whether it changed any node.
  apply({ whole, nodes = [], removed = [] }) {
    if (!whole && nodes.length + removed.length === 0) return false;
    if (whole) this.byID.clear();
    for (const id of removed) this.byID.delete(id);
    for (const node of nodes) {
      node.order = this.byID.get(node.id)?.order ?? natural(node.name);
      this.byID.set(node.id, node);
    }
    this.loaded = true;
    this.sorted = [...this.byID.values()].sort((a, b) => compare(a.order, b.order));
    const keys = new Set();
    for (const node of this.sorted) for (const key in node.labels) keys.add(key);
    this.keys = [...keys].sort();
    return true;
  }

  // survey returns the nodes that a view shows, flat and in groups. The counts take no notice of view.only. A
  // group is dead only if none of its nodes lives, shown or not, or a filter could make a sound rack look dead.
  survey({ find, only }, key) {
    const text = find.trim().toLowerCase();
    const [nodes, counts, byValue, living] = [[], {}, new Map(), new Set()];
    let matched = 0;
    for (const node of this.sorted) {
      const value = labelOf(node, key);
      const serving = beating.has(node.condition);
      if (serving && node.condition !== "down") living.add(value);
      if (node.excluded || (text && !node.name.includes(text) && !node.address?.toLowerCase().includes(text))) continue;
      if (!byValue.has(value)) {
        const title = value || (key ? `no ${key}` : "All nodes");
        byValue.set(value, { value, title, order: natural(value), nodes: [], total: 0, serving: 0, down: 0 });
      }
      const group = byValue.get(value);
      matched++;
      group.total++;
      counts[node.condition] = (counts[node.condition] ?? 0) + 1;
      if (serving) group.serving++;
      if (node.condition === "down") group.down++;
      if (only && node.condition !== only) continue;
      nodes.push(node);
      group.nodes.push(node);
    }
    const groups = [...byValue.values()].sort((a, b) => !a.value - !b.value || compare(a.order, b.order));
    for (const group of groups) group.dead = group.down > 0 && !living.has(group.value);
    return { nodes, groups, counts, matched };
  }
}
