// The table. Only the rows near the window are in the document.

import { $, fill, html, px, recycler } from "./dom.js";
import { compare, labelPairs, natural } from "./fleet.js";
import { conditions, mark } from "./tiles.js";

const rowHeight = 26;
const spareRows = 10;
const ranks = Object.keys(conditions);

// A column sorts by its key, or else by its text.
const columns = {
  name: { title: "Name", text: (n) => n.name, key: (n) => n.order },
  condition: { title: "Condition", text: (n) => conditions[n.condition].label, key: (n) => ranks.indexOf(n.condition) },
  state: { title: "State", text: (n) => n.state },
  address: { title: "Address", text: (n) => n.address ?? "", key: (n) => natural(n.address ?? "") },
  roles: { title: "Roles", text: (n) => n.roles?.join(", ") ?? "" },
  notes: { title: "Notes", text: (n) => n.notes?.join(", ") ?? "" },
  labels: { title: "Labels", text: (n) => labelPairs(n).join(" ") },
};

function drawRow({ node, index, selected }) {
  const style = { top: px(index * rowHeight), height: px(rowHeight) };
  return html("div", { id: `row-${index}`, class: "row", role: "row", "aria-rowindex": index + 2, "aria-selected": selected && "true", style },
    Object.entries(columns).map(([id, column]) =>
      html("div", { role: "gridcell", class: id }, id === "condition" && mark(node.condition), column.text(node))));
}

export class FleetTable {
  element = $("table");
  // nodes is in the order of the rows.
  nodes = [];
  #sheet = this.element.querySelector(".sheet");
  #place = recycler(this.#sheet, drawRow);

  // show sorts by the column that view.sort names, backwards if a "-" comes first.
  show({ nodes }, { sort }) {
    const backwards = sort.startsWith("-");
    const chosen = Object.keys(columns).find((id) => id === sort.replace("-", "")) ?? "name";
    const key = columns[chosen].key ?? columns[chosen].text;
    this.nodes = nodes.map((node) => [key(node), node])
      .sort(([a], [b]) => (backwards ? compare(b, a) : compare(a, b)))
      .map(([, node]) => node);
    this.#sheet.style.height = px(nodes.length * rowHeight);
    this.element.ariaRowCount = nodes.length + 1;
    fill(this.element.querySelector(".head"), Object.entries(columns).map(([id, { title }]) =>
      html("div", { role: "columnheader", "aria-sort": id === chosen && (backwards ? "descending" : "ascending") },
        html("button", { "data-sort": id }, title))));
  }

  draw(cursor) {
    const from = Math.max(0, Math.floor(this.element.scrollTop / rowHeight / spareRows - 1) * spareRows);
    const near = this.nodes.slice(from, from + this.#page() + 3 * spareRows);
    this.#place(near.map((node, i) => ({ node, index: from + i, selected: from + i === cursor })));
    if (cursor < from || cursor >= from + near.length) this.element.removeAttribute("aria-activedescendant");
    else this.element.setAttribute("aria-activedescendant", `row-${cursor}`);
  }

  #page() {
    return Math.floor(this.element.clientHeight / rowHeight) - 1;
  }

  indexAt(event) {
    return Math.max(-1, (event.target.closest("[role=row]")?.ariaRowIndex ?? 0) - 2);
  }

  step(index, key) {
    const distance = { ArrowUp: -1, ArrowDown: 1, PageUp: -this.#page(), PageDown: this.#page() }[key];
    return distance && index + distance;
  }

  // The head covers the first row of the window.
  extent(index) {
    return [index * rowHeight, (index + 2) * rowHeight + 4];
  }
}
