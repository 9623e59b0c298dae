// What surrounds the map: the connection, the counts, and the lists at its side.

import { $, count, fill, html, number, when } from "./dom.js";
import { compare } from "./fleet.js";
import { conditions, mark } from "./tiles.js";

// drawConnection takes the last frame, and why none has come since.
export function drawConnection(frame, gap, loaded) {
  const asOf = loaded ? ` This is the fleet as it was at ${when(frame.heard)}.` : "";
  let [word, headline, rest] = [loaded && !gap ? "Live" : "Connecting"];
  if (frame.ended) [word, headline, rest] = ["Stopped", `Updates have ended: ${frame.ended}.`, `${asOf} Run curatorctl ui again for a new URL.`];
  else if (gap === "lost") [word, headline, rest] = ["Not live", "This page has lost curatorctl.", `${asOf} Trying again. If it was restarted, open the new URL that it printed.`];
  else if (frame.lost) [word, headline, rest] = ["Not live", "curatorctl has lost the cluster.", `${asOf} Trying again: ${frame.lost}`];
  fill($("link"), word);
  $("link").classList.toggle("live", word === "Live");
  fill($("notice"), headline && [html("b", {}, headline), rest]);
  document.body.classList.toggle("stale", Boolean(headline));
  fill($("cluster"), frame.cluster?.name);
  document.title = [headline && word, frame.cluster?.name, "Curator"].filter(Boolean).join(" · ");
}

export function drawLegend({ counts, matched }, total, only) {
  fill($("total"), matched < total && `${number(matched)} of `, count(total, "node"));
  fill($("legend"), Object.entries(conditions).map(([id, { label, meaning }]) =>
    html("button", { "data-only": id, "aria-pressed": String(id === only), title: `${label}: ${meaning}`, class: !counts[id] && "quiet" },
      mark(id), html("b", {}, number(counts[id] ?? 0)), ` ${label}`)));
}

const heading = (title, aside) => html("h2", {}, title, html("span", { class: "quiet" }, aside));

// list shows the first few items, so that the panel stays short whatever happens to the fleet.
function list(items, most, none, where, draw) {
  if (items.length === 0) return html("p", { class: "quiet" }, none);
  return [
    items.slice(0, most).map(draw),
    items.length > most && html("p", { class: "quiet" }, `and ${number(items.length - most)} more; ${where}`),
  ];
}

const item = (action, condition, title, aside, ...lines) =>
  html("div", { class: "item" },
    html("button", action, mark(condition), html("b", {}, title), html("span", { class: "quiet" }, aside)),
    lines);

// drawTrouble ranks the groups, so that a dead one is seen even if the map has to scroll.
export function drawTrouble({ groups, counts }, key, filtered) {
  const share = (group) => group.down / group.serving;
  const worst = groups.filter((group) => group.down).sort((a, b) => share(b) - share(a) || b.down - a.down);
  // After a failover, the dead are unknown for a while, and that is no all-clear.
  const none = counts.unknown ? `None so far, but the leader has yet to hear from ${count(counts.unknown, "node")}.`
    : `No ${filtered ? "matching " : ""}node is down.`;
  fill($("trouble"),
    heading(key ? `Down, by ${key}` : "Down", counts.down && count(counts.down, "node")),
    list(worst, 6, none, "choose Down above the map", (group) =>
      item({ "data-group": group.value }, "down", group.title, `${number(group.down)} of ${number(group.serving)}`,
        html("div", { class: "share" }, html("div", { style: { width: `${100 * share(group)}%` } })))));
}

// drawPolicy says when nothing limits wiping, and when everything is stopped.
export function drawPolicy(cluster) {
  $("policy").hidden = !cluster?.frozen && !cluster?.no_budget;
  fill($("policy"), cluster?.frozen && html("p", { class: "callout bad" }, cluster.frozen), cluster?.no_budget && html("p", { class: "quiet" }, cluster.no_budget));
}

// The cluster explains the oldest requests that wait, by the node's id.
const explanation = (node, waits) => node.notes?.includes("hold:budget") && waits?.[node.id] && html("p", { class: "quiet" }, waits[node.id]);

export function drawMaintenance(nodes, waits) {
  const order = ({ maintenance: work }) => `${work.phase === "WAITING" ? 1 : 0}${work.request_time}`;
  const out = nodes.filter((node) => node.maintenance).sort((a, b) => compare(order(a), order(b)));
  $("maintenance").hidden = out.length === 0;
  fill($("maintenance"),
    heading("Maintenance", count(out.length, "node")),
    list(out, 50, "", "choose Maintenance above the map", (node) => {
      const { phase, reboot, reason, overdue, waiting_for: waiting } = node.maintenance;
      return item({ "data-node": node.id }, node.condition, node.name, `${reboot ? "reboot, " : ""}${phase.toLowerCase()}`,
        reason && html("p", {}, html("bdi", {}, reason)), overdue && html("p", { class: "bad" }, "Overdue"),
        waiting && html("p", {}, `Waiting for ${waiting}`), explanation(node, waits));
    }));
}

export function drawDecommissions(nodes, waits) {
  const leaving = nodes.filter((node) => node.waiting_for).sort((a, b) => compare(a.requested, b.requested));
  fill($("decommissions"),
    heading("Decommissions", leaving.length && `${number(leaving.length)} under way`),
    list(leaving, 50, "None is under way.", "sort the table by state", (node) =>
      item({ "data-node": node.id }, node.condition, node.name, node.requested && `since ${when(node.requested)}`,
        html("p", {}, `Waiting for ${node.waiting_for}`), explanation(node, waits))));
}

// drawMembers claims no member's health while the page is not live.
export function drawMembers(cluster, live) {
  if (!cluster) return;
  const spare = cluster.failures_tolerated;
  fill($("members"),
    heading("Members", !live ? "as last seen" : spare ? `can lose ${spare}` : "cannot lose any"),
    cluster.alarms?.map((alarm) => html("p", { class: "callout bad" }, `Alarm: ${alarm}`)),
    cluster.members.map((member) => {
      const role = member.name === cluster.leader ? "leader" : member.voter ? "voter" : "learner";
      return item({ "data-node": member.node_id }, !live ? "unknown" : member.healthy ? "healthy" : "down", member.name, role,
        html("p", { class: "quiet" }, member.endpoint),
        !member.healthy && html("p", { class: "bad" }, `Unhealthy: ${member.problem ?? "no answer"}`));
    }));
}
