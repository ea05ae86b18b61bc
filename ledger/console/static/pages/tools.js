import { getJson } from "../api.js";
import { drawPlot, releaseCharts, renderChart } from "../charts.js";
import { h, setChildren, updateChildren } from "../dom.js";
import { renderToolManifest } from "../dossier.js";
import { formatCount, formatFixed, formatPlural, formatShortId } from "../format.js";
import {
  buildHref,
  renderAgentLink,
  renderBadge,
  renderCard,
  renderCode,
  renderEmptyState,
  renderFields,
  renderHeading,
  renderMuted,
  renderNotice,
  renderPadded,
  renderPager,
  renderTable,
  renderTime,
  renderUserText,
} from "../parts.js";

const PAGE_SIZE = 25;

export const createToolsPage = (context) => (context.id ? createProvenancePage(context) : createToolListPage(context));

function createProvenancePage({ id }) {
  const view = h("div.stack");
  let renderedJson;

  async function update() {
    const tool = await getJson(`tools/${id}`);
    if (renderedJson === (renderedJson = JSON.stringify(tool))) return;
    const renderEventLink = (eventId, text = formatShortId(eventId)) =>
      h("div", h("a", { href: buildHref(`events/${eventId}`) }, renderUserText(text)));
    const fields = renderFields({
      Does: renderUserText(tool.description),
      Stopped: tool.cause && renderUserText(tool.cause),
      "Made by": [renderAgentLink(tool.agent), " ", renderMuted(renderTime(tool.time))],
      "Rests on": tool.evidence.map((each) => renderEventLink(each.id, each.summary ?? undefined)),
      "Built on": tool.built_on.map((base) =>
        h("div", h("a", { href: buildHref(`tools/${base}`) }, formatShortId(base))),
      ),
      Decision: renderEventLink(tool.decision),
      "Approved by": tool.approvals.length
        ? tool.approvals.map((each) => renderEventLink(each.id, each.agent))
        : "Nobody had to",
      "Held by": tool.holders.map((holder) => h("div", renderAgentLink(holder))),
      Use: `${formatPlural(tool.usage.calls, "call")}, ${formatPlural(tool.usage.errors, "error")}`,
      Anomalies: tool.anomalies.map((call) => renderEventLink(call)),
    });
    const title = renderHeading([
      renderUserText(tool.name),
      renderMuted(`version ${tool.version}`),
      renderBadge(tool.status),
    ]);
    updateChildren(view, title, renderCard("Provenance", null, renderPadded(fields)), renderToolManifest(tool));
  }
  return { view, update, counterName: "figures" };
}

function renderRegistry({ tools, total }, query) {
  const columns = [
    ["Tool", (tool) => h("a.row-link.mono", { href: buildHref(`tools/${tool.id}`) }, renderUserText(tool.name))],
    ["Version", (tool) => tool.version, "number.hide-on-mobile"],
    ["Status", (tool) => renderBadge(tool.status)],
    ["Does", (tool) => renderUserText(tool.description.slice(0, 300)), "fill.hide-on-mobile"],
    ["Risk", (tool) => formatFixed(tool.risk), "number"],
    ["Made by", (tool) => renderAgentLink(tool.agent), "hide-on-mobile"],
    ["When", (tool) => renderTime(tool.time), "muted.hide-on-mobile"],
  ];
  const emptyState = renderEmptyState(
    "No tools",
    "Those that agents synthesize will appear here, once the gate admits them.",
  );
  return renderCard(
    "Registry",
    null,
    total ? [renderTable(columns, tools), renderPager("tools", query, total, PAGE_SIZE)] : emptyState,
  );
}

function createToolListPage({ query }) {
  const list = h("div.stack");
  const verifierCards = h("div.auto-grid");
  let renderedJson;

  async function update() {
    const [response, verifiers] = await Promise.all([
      getJson("tools", { ...query, limit: PAGE_SIZE }),
      getJson("verifiers"),
    ]);
    updateChildren(list, renderRegistry(response, query));
    if (renderedJson === (renderedJson = JSON.stringify(verifiers))) return;
    releaseCharts(verifierCards);
    const hint = [
      "A curve appears once audits have judged outputs that it scored, with ",
      renderCode("approver.judge(…)"),
    ];
    verifierCards.classList.toggle("curves", verifiers.length > 0);
    setChildren(
      verifierCards,
      verifiers.length
        ? verifiers.map(renderVerifier)
        : renderCard("Verifiers", null, renderEmptyState("None measured", hint)),
    );
  }
  return { view: [renderHeading("Tools and verifiers"), list, verifierCards], update, counterName: "figures" };
}

function renderVerifier({ name, correct, wrong, curve }) {
  const title = ["Verifier ", renderCode(renderUserText(name))];
  const sampleSizes = renderMuted(`Measured on ${formatCount(correct)} correct and ${formatCount(wrong)} wrong`);
  if (!curve)
    return renderCard(title, sampleSizes, renderEmptyState("No curve yet", "It needs both correct and wrong outputs."));
  const { best } = curve;
  const renderEstimate = (name) => [
    formatFixed(best[name]),
    renderMuted(` (95%: ${best[`${name}_interval`].map((bound) => formatFixed(bound)).join(" to ")})`),
  ];
  const fields = renderFields({
    "ROC area": formatFixed(curve.area, 3),
    "Fewest errors": `at a score of ${formatFixed(best.threshold, 3)} or more`,
    "d′ there": renderEstimate("d_prime"),
    "β there": renderEstimate("beta"),
  });
  const chart = renderChart("The ROC curve");
  drawPlot(chart, (colours) => buildRocFigure(curve, colours));
  return renderCard(
    title,
    sampleSizes,
    chart,
    h("div.padded.stack", fields, best.warning && renderNotice("warning", best.warning)),
  );
}

function buildRocFigure({ points, best }, colours) {
  const line = { x: [0, ...points.map(([, wrong]) => wrong)], y: [0, ...points.map(([, , hits]) => hits)] };
  const hover = {
    text: ["", ...points.map(([threshold]) => `score ≥ ${formatFixed(threshold, 3)}`)],
    hoverinfo: "x+y+text",
  };
  const bestPoint = { x: [best.false_accepts / best.wrong], y: [best.hits / best.correct], cliponaxis: false };
  const buildAxis = (text) => ({ title: { text }, tickformat: ".0%", range: [-0.01, 1.02] });
  return {
    traces: [
      { name: "Measured", ...line, ...hover, mode: "lines", line: { color: colours.accent } },
      {
        name: "Chance",
        x: [0, 1],
        y: [0, 1],
        mode: "lines",
        line: { color: colours.muted, width: 1, dash: "dot" },
        hoverinfo: "skip",
      },
      {
        name: "Fewest errors",
        ...bestPoint,
        mode: "markers",
        marker: { size: 9, color: colours.text },
        hoverinfo: "x+y",
      },
    ],
    x: buildAxis("Wrong outputs accepted"),
    y: buildAxis("Correct accepted"),
  };
}
