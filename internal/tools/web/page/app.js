// The state of the page, and drawing it.

import { drawDetails } from "./details.js";
import { $, fill, html } from "./dom.js";
import { Fleet, labelPairs } from "./fleet.js";
import { FleetMap } from "./map.js";
import { drawConnection, drawDecommissions, drawLegend, drawMaintenance, drawMembers, drawPolicy, drawTrouble } from "./overview.js";
import { FleetTable } from "./table.js";
import { conditions } from "./tiles.js";

// view is what the user has chosen. It is kept in the URL's fragment, so that it survives a reload. A group of null
// leaves the choice to the page.
const defaults = { selector: "", find: "", only: "", group: null, view: "map", sort: "name", node: "" };
const saved = new URLSearchParams(location.hash.slice(1));
export const view = Object.fromEntries(Object.entries(defaults).map(([key, value]) => [key, saved.get(key) ?? value]));

export const stages = { map: new FleetMap(), table: new FleetTable() };
export const stage = () => (view.view === "table" ? stages.table : stages.map);

const fleet = new Fleet();
let frame = {};
// gap says why no frame has come since, if the stream is not open.
let gap = "";
let survey = { groups: [] };
// cursor is the id of the node that the keys act on.
let cursor = view.node;

export function receive(next) {
  [frame, gap] = [next, ""];
  if (fleet.apply(frame)) drawFleet();
  drawStatus();
}

export function interrupt(reason) {
  gap = reason;
  drawStatus();
}

let saving;

export function choose(changes) {
  Object.assign(view, changes);
  drawFleet();
  drawStatus();
  // Browsers limit how often a page may rewrite its URL, and a held arrow key would pass that.
  clearTimeout(saving);
  saving = setTimeout(() => {
    const chosen = Object.entries(view).filter(([key, value]) => value !== defaults[key]);
    history.replaceState(null, "", chosen.length ? `#${new URLSearchParams(chosen)}` : location.pathname);
  }, 200);
}

function drawStatus() {
  const live = !gap && !frame.lost && !frame.ended;
  drawConnection(frame, gap, fleet.loaded);
  drawMembers(frame.cluster, live);
  drawPolicy(frame.cluster);
  if (fleet.loaded) drawRequests();
  if (fleet.loaded) drawDetails(view.node, fleet.byID.get(view.node), live);
}

function drawRequests() {
  drawDecommissions(fleet.sorted, frame.cluster?.waits);
  drawMaintenance(fleet.sorted, frame.cluster?.waits);
}

export function drawFleet() {
  $("details").hidden = !view.node;
  $("overview").hidden = Boolean(view.node);
  for (const button of $("views").children) {
    const chosen = stages[button.dataset.view] === stage();
    button.ariaPressed = chosen;
    stages[button.dataset.view].element.hidden = !chosen;
  }
  if (!fleet.loaded) return;

  const key = view.group ?? ["rack", "zone", "region", "site"].find((k) => fleet.keys.includes(k)) ?? "";
  fill($("group"), [...new Set(["", ...fleet.keys, key])].map((k) => html("option", { value: k }, k || "(nothing)")));
  if ($("group").value !== key) $("group").value = key;

  survey = fleet.survey(view, key);
  stage().show(survey, view);
  drawStage();
  drawLegend(survey, fleet.sorted.length, view.only);
  drawTrouble(survey, key, survey.matched < fleet.sorted.length);
  fill($("empty"), survey.nodes.length === 0 && "No node matches.");
}

export const cursorIndex = () => stage().nodes.findIndex((node) => node.id === cursor);

const describe = (node) =>
  node && [node.name, conditions[node.condition].label, node.state, node.address, ...(node.notes ?? []), labelPairs(node).join(" ")].filter(Boolean).join(" · ");

let hovered;

// hover names a node at the foot of the page. Without one, the cursor's is named.
export function hover(id) {
  hovered = id;
  fill($("pointed"), describe(fleet.byID.get(hovered ?? cursor)));
}

export function drawStage() {
  stage().draw(cursorIndex(), describe(fleet.byID.get(cursor)));
  hover(hovered);
}

// moveTo puts the cursor on a node and scrolls to it. Details that are open follow it.
export function moveTo(id) {
  [cursor, hovered] = [id, undefined];
  const index = cursorIndex();
  if (index >= 0) {
    const { element } = stage();
    const [top, bottom] = stage().extent(index);
    element.scrollTop = Math.min(top, Math.max(element.scrollTop, bottom - element.clientHeight));
  }
  if (view.node) choose({ node: id });
  else drawStage();
}

export function moveToGroup(value) {
  const { nodes } = survey.groups.find((group) => group.value === value);
  const node = nodes.find((n) => n.condition === "down") ?? nodes[0];
  if (node) moveTo(node.id);
}
