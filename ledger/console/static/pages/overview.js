import { getJson } from "../api.js";
import { drawPlot, renderChart } from "../charts.js";
import { h, setChildren, updateChildren } from "../dom.js";
import { formatCount, formatFixed, formatIdentifier, formatPercent, formatPlural } from "../format.js";
import {
  buildHref,
  renderAgentLink,
  renderBadge,
  renderCard,
  renderCode,
  renderEmptyState,
  renderHeading,
  renderMeter,
  renderMuted,
  renderPager,
  renderTable,
  renderTime,
  renderUserText,
} from "../parts.js";

const PAGE_SIZE = 8;

export function createOverviewPage({ query }) {
  const [tiles, zones, lists] = [h("div.tiles"), h("div.stack"), h("div.auto-grid")];
  const [rateChart, rateNote] = [renderChart("Conflict rate over time, with its prediction"), renderMuted()];
  const [frontierChart, frontierNote] = [renderChart("Gate strength against the number of zones"), renderMuted()];
  const charts = h(
    "div.columns",
    renderCard("Conflict rate", rateNote, rateChart),
    renderCard("Frontier", frontierNote, frontierChart),
  );
  let selectedZone = query.chart;

  async function update() {
    const [overview, openAlerts, counters] = await Promise.all([
      getJson("overview", { skip: query.skip, limit: PAGE_SIZE }),
      getJson("alerts", { state: "open", limit: 6 }),
      getJson("pulse"),
    ]);
    selectedZone ??= overview.zones[0]?.zone;
    charts.hidden = !selectedZone;
    updateChildren(tiles, renderTotals(overview, openAlerts, counters));
    updateChildren(zones, renderZoneTable(overview, query, selectedZone));
    updateChildren(
      lists,
      renderAlertList(openAlerts),
      renderAgentList(overview.agents),
      renderBatchList(overview.batches),
    );
    if (!selectedZone) return;
    const [series, frontier] = await Promise.all([
      getJson(`zones/${selectedZone}/series`),
      getJson(`zones/${selectedZone}/frontier`),
    ]);
    setChildren(rateNote, `${selectedZone}, each 10 s`);
    setChildren(frontierNote, `${frontier.planet}, predicted for ${formatPlural(frontier.agents, "agent")}`);
    drawPlot(rateChart, (colours) => buildConflictRateFigure(series, colours));
    drawPlot(frontierChart, (colours) => buildFrontierFigure(frontier, colours));
  }
  charts.hidden = true;
  const heading = renderHeading("Overview", renderMuted("Rates are over each zone's last hour of work"));
  return { view: [heading, tiles, charts, zones, lists], update, counterName: "figures" };
}

function renderTotals(overview, openAlerts, counters) {
  const renderTile = (label, value, href, tone = "") =>
    h(`a.tile.${value ? tone : ""}`, { href: href }, renderMuted(label), h("strong", formatCount(value)));
  return [
    renderTile(`Events in ${formatPlural(overview.zone_count, "zone")}`, overview.events, buildHref("timeline")),
    renderTile("Attempts", overview.attempts, buildHref("decisions")),
    renderTile("Conflicts prevented", overview.conflicts_prevented, buildHref("timeline", { kind: "verdict" })),
    renderTile("Conflicts landed", overview.conflicts_landed, buildHref("timeline", { kind: "evidence" }), "error"),
    renderTile("Awaiting approval", counters.awaiting_approval, buildHref("approvals"), "warning"),
    renderTile("Open alerts", openAlerts.total, buildHref("alerts"), "error"),
  ];
}

function renderZoneTable({ zones, zone_count }, query, selectedZone) {
  if (!zone_count)
    return renderCard(
      "Zones",
      null,
      renderEmptyState("No zones yet", "Add one with ", renderCode("ledger zone add G1.U1.P1.Z1")),
    );
  const maxRate = Math.max(
    0.1,
    ...zones.flatMap((row) => [row.measured.conflict_rate, row.predicted.conflict_rate_high]),
  );
  const columns = [
    ["Zone", (row) => h("a.row-link.mono", { href: buildHref("overview", { ...query, chart: row.zone }) }, row.zone)],
    ["Conflicts", (row) => formatPercent(row.measured.conflict_rate), "number"],
    ["Against the prediction ± 2σ", (row) => renderRateComparison(row, maxRate), "fill.hide-on-mobile"],
    ["Predicted", (row) => formatPercent(row.predicted.conflict_rate), "number.muted.hide-on-mobile"],
    ["Attempts", (row) => formatCount(row.measured.attempts), "number.hide-on-mobile"],
    ["Evidence", (row) => formatPercent(row.measured.evidence_rate), "number.hide-on-mobile"],
    ["Completion", (row) => formatPercent(row.measured.completion_rate), "number.hide-on-mobile"],
    ["Strength", (row) => formatFixed(row.gate.strength), "number.desktop-only"],
    ["Last verified", (row) => renderVerification(row.verified)],
  ];
  const rows = renderTable(columns, zones, (row) => row.zone === selectedZone);
  return renderCard(
    "Zones",
    renderMuted("Those that need attention first"),
    rows,
    renderPager("overview", { skip: query.skip }, zone_count, PAGE_SIZE),
  );
}

function renderRateComparison({ measured, predicted }, maxRate) {
  if (measured.conflict_rate == null) return null;
  const getOffset = (rate) => `${(100 * rate) / maxRate}%`;
  const { conflict_rate: expected, conflict_rate_low: low, conflict_rate_high: high } = predicted;
  return h(
    "span.meter",
    h(
      "span.track",
      h("span.band", { style: { left: getOffset(low), width: getOffset(high - low) } }),
      h("span.expected", { style: { left: getOffset(expected) } }),
      h(`span.observed.${measured.conflict_rate > high ? "error" : ""}`, {
        style: { left: getOffset(measured.conflict_rate) },
      }),
    ),
  );
}

function renderVerification(verification) {
  if (!verification) return renderMuted("never");
  const since =
    verification.events_since > 0 &&
    h("span.muted.hide-on-mobile", `, ${formatPlural(verification.events_since, "event")} since`);
  return [renderBadge(verification.ok ? "passed" : "failed"), " ", renderTime(verification.time), since];
}

function renderListCard(title, aside, rows, columns, hint) {
  return renderCard(title, aside, rows.length ? renderTable(columns, rows) : renderEmptyState("None", hint));
}

function renderAlertList({ alerts }) {
  const columns = [
    [
      "Kind",
      (alert) =>
        h("a.row-link", { href: buildHref(`alerts/${alert.id}`) }, renderBadge(formatIdentifier(alert.kind), "error")),
    ],
    ["Where", (alert) => alert.agent ?? alert.zone, "mono.fill"],
    ["Since", (alert) => renderTime(alert.time), "muted.number"],
  ];
  return renderListCard(
    "Open alerts",
    h("a", { href: buildHref("alerts") }, "All"),
    alerts,
    columns,
    "No detector has found a fault.",
  );
}

function renderAgentList(agents) {
  const renderErrorBadge = (text) => renderBadge(text, "error");
  const columns = [
    ["Agent", (each) => renderAgentLink(each.agent)],
    ["Evidence", (each) => renderMeter(each.evidence_rate), "fill"],
    [
      "Defection",
      (each) => (each.cooperating ? renderMuted : renderErrorBadge)(formatPercent(each.defection_rate)),
      "number",
    ],
  ];
  return renderListCard(
    "Evidence by agent",
    renderMuted("Worst first"),
    agents,
    columns,
    "No agent has produced an output.",
  );
}

function renderBatchList(batches) {
  const columns = [
    ["Batch", ([zone, each]) => h("span.truncated", { title: zone }, renderUserText(each.batch))],
    ["Completed", ([, each]) => renderMeter(each.completion_rate), "fill"],
    ["Tasks", ([, each]) => formatCount(each.tasks), "number.muted"],
  ];
  const hint = ["Name one with ", renderCode("propose(…, batch=…)")];
  return renderListCard("Completion by batch", renderMuted("Lowest first"), batches, columns, hint);
}

/** Each sample is drawn across its ten seconds, and a time without attempts is a gap. */
function buildConflictRateFigure(series, colours) {
  const getStartTime = (sample) => Date.parse(sample.time);
  const formatUtc = (time) => new Date(time).toISOString().slice(0, 19);
  const x = series.map((sample) => formatUtc(getStartTime(sample) + 5000));
  const getPredictions = (name) => series.map((sample) => sample.predicted[name]);
  const [low, high] = [getPredictions("conflict_rate_low"), getPredictions("conflict_rate_high")];
  const steps = {
    x: series.flatMap((sample) => [formatUtc(getStartTime(sample)), formatUtc(getStartTime(sample) + 10_000), null]),
    y: getPredictions("conflict_rate").flatMap((rate) => [rate, rate, null]),
  };
  const measured = series.map((sample) => sample.conflict_rate);
  const marker = { size: series.length > 60 ? 4 : 7, color: colours.accent };
  const hover = {
    customdata: series.map((sample) => sample.attempts),
    hovertemplate: "%{y} of %{customdata}, at %{x}<extra></extra>",
  };
  const end = series.length ? getStartTime(series.at(-1)) + 20_000 : Date.now();
  const begin = Math.min(end - 90_000, ...series.map(getStartTime));
  return {
    traces: [
      { name: "Measured", x, y: measured, mode: "markers", marker: marker, cliponaxis: false, ...hover },
      { name: "Predicted", ...steps, mode: "lines", line: { color: colours.muted, width: 1.5 }, hoverinfo: "y" },
      {
        name: "± 2σ",
        type: "bar",
        x,
        base: low,
        y: high.map((upperBound, index) => upperBound - low[index]),
        width: 10_000,
        marker: { color: colours.band, line: { width: 0 } },
        hoverinfo: "skip",
      },
    ],
    x: { type: "date", showgrid: false, range: [formatUtc(begin), formatUtc(end)], tickformat: "%H:%M:%S", nticks: 6 },
    y: { tickformat: ".0%", range: [0, 1.1 * Math.max(0.1, ...measured, ...high)] },
  };
}

function buildFrontierFigure({ position, frontier, min_strength }, colours) {
  const buildMarkerTrace = (forecasts) => ({
    x: forecasts.map((each) => each.zones),
    y: forecasts.map((each) => each.strength),
    text: forecasts.map(
      (each) => `throughput ${formatFixed(each.throughput, 1)}, completion ${formatPercent(each.completion)}`,
    ),
    hovertemplate: "Z %{x}, g %{y}: %{text}<extra></extra>",
    mode: "markers",
    cliponaxis: false,
  });
  const weakRegion = {
    x: min_strength.map(([zones]) => zones),
    y: min_strength.map(([, minStrength]) => Math.max(minStrength, 0)),
  };
  const maxZones = weakRegion.x.at(-1);
  return {
    traces: [
      { name: "Too weak", ...weakRegion, mode: "none", fill: "tozeroy", fillcolor: colours.band, hoverinfo: "skip" },
      { name: "Best trade-offs", ...buildMarkerTrace(frontier), marker: { size: 5, color: colours.muted } },
      { name: "Now", ...buildMarkerTrace([position]), marker: { size: 12, symbol: "diamond", color: colours.accent } },
    ],
    x: { title: { text: "Zones, Z" }, showgrid: false, dtick: Math.ceil(maxZones / 8), range: [0.8, maxZones] },
    y: { title: { text: "Strength, g" }, range: [0, 1.04] },
  };
}
