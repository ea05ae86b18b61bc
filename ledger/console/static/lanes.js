// Events as dots in causal order, a lane for each signer, and a curve from each cause to its effect.

import { h, svg } from "./dom.js";
import { compareCoordinates } from "./format.js";
import { buildHref } from "./parts.js";

const LANE_HEIGHT = 24;
const MARGIN = 14;

export const buildCurvePath = ([x1, y1], [x2, y2]) =>
  `M${x1} ${y1}C${(x1 + x2) / 2} ${y1} ${(x1 + x2) / 2} ${y2} ${x2} ${y2}`;

function getDotTone(row) {
  if (row.refused) return "error";
  return (
    { proposal: "info", execution: "info", approval: "success", outcome: "success", verdict: "hollow" }[row.kind] ?? ""
  );
}

/** `rows` are newest first. */
export function renderLanes(rows, width) {
  const agents = [...new Set(rows.map((row) => row.agent))].sort(compareCoordinates);
  const step = Math.min(Math.max((width - 200) / rows.length, 9), 48);
  const getLaneCentre = (agent) => (agents.indexOf(agent) + 0.5) * LANE_HEIGHT;
  const positions = new Map(
    rows.map((row, index) => [row.id, [MARGIN + (rows.length - 1 - index) * step, getLaneCentre(row.agent)]]),
  );

  const links = rows.flatMap((row) =>
    row.causes
      .filter((cause) => positions.has(cause))
      .map((cause) =>
        svg("path.cause", {
          d: buildLinkPath(positions.get(cause), positions.get(row.id)),
          "data-ends": `${cause} ${row.id}`,
        }),
      ),
  );
  const highlightLinks = (id) =>
    links.forEach((link) => link.classList.toggle("highlighted", link.dataset.ends.includes(id)));
  const dots = rows.map((row) => {
    const [cx, cy] = positions.get(row.id);
    // The table below has the same links, for the keyboard and for screen readers.
    const anchor = { href: buildHref(`events/${row.id}`), tabindex: -1, onpointerenter: () => highlightLinks(row.id) };
    const dot = svg(`circle.dot.${getDotTone(row)}`, { cx, cy, r: 4 });
    return svg(
      "a",
      { ...anchor, onpointerleave: () => highlightLinks(null) },
      svg("title", `${row.kind}: ${row.summary}`),
      dot,
    );
  });
  const rules = agents.map((agent) =>
    svg("line.rule", { x1: 0, x2: "100%", y1: getLaneCentre(agent), y2: getLaneCentre(agent) }),
  );
  const size = {
    width: 2 * MARGIN + (rows.length - 1) * step,
    height: agents.length * LANE_HEIGHT,
    "aria-hidden": "true",
  };
  const names = agents.map((agent) => h("a.mono.plain-link", { href: buildHref("timeline", { agent }) }, agent));
  return h("div.lanes", h("div.names", names), h("div.drawing", svg("svg", size, rules, links, dots)));
}

/** Within one lane, a straight link would be hidden by the dots between its ends. */
const buildLinkPath = ([x1, y1], [x2, y2]) =>
  y1 === y2
    ? `M${x1} ${y1}Q${(x1 + x2) / 2} ${y1 - LANE_HEIGHT * 0.8} ${x2} ${y2}`
    : buildCurvePath([x1, y1], [x2, y2]);
