import { getJson, sendRequest } from "../api.js";
import { h, setChildren, svg, updateChildren } from "../dom.js";
import { capitalize, formatFixed, formatIdentifier, formatShortId, formatTimestamp } from "../format.js";
import { buildCurvePath } from "../lanes.js";
import {
  buildHref,
  getTone,
  renderAgentLink,
  renderBadge,
  renderCard,
  renderCode,
  renderFields,
  renderMuted,
  renderNotice,
  renderPadded,
  renderTable,
  renderUserText,
  renderVerbatim,
  renderZoneLink,
} from "../parts.js";

const NODE_LAYOUT = { width: 210, height: 58, columnStep: 250, rowStep: 68 };

export function createEventPage({ id }) {
  const view = h("div.stack");
  let renderedJson;

  async function update() {
    const detail = await getJson(`events/${id}`);
    const text = JSON.stringify(detail);
    if (text !== renderedJson) updateChildren(view, renderEvent(detail));
    renderedJson = text;
  }
  return { view, update, counterName: "events" };
}

function renderEvent({ event, input, output, graph, signatures }) {
  const decision = event.story;
  const isEvidence = event.kind === "evidence";
  const values = decision && !isEvidence ? decision : event;
  const errorArea = h("div.form-error");
  const title =
    decision && !isEvidence
      ? [renderUserText(decision.action), renderBadge(decision.state)]
      : capitalize(formatIdentifier(event.kind));
  const actions = [
    decision?.state === "approval_required" &&
      h("a.button.primary", { href: buildHref(`approvals/${decision.id}`) }, "Review"),
    h("button", { onclick: () => downloadProof(event.id, errorArea) }, "Download proof"),
  ];
  const left = [decision && renderHistory(decision, event.id), renderSignatures(signatures)];
  const right = [
    renderSummary(event),
    renderPayload("Input", values.input, input),
    renderPayload("Output", values.output, output),
    renderRawFields(event),
  ];
  return [
    h("header.heading", h("h1", title), h("div.aside", actions)),
    errorArea,
    event.standing_now === "invalidated" &&
      renderNotice("error", "An audit has invalidated this, or what it rests on."),
    decision?.unsettled &&
      renderNotice("warning", "Its effect may or may not have happened. See ", renderCode("ledger settle"), "."),
    decision?.disputed.length > 0 &&
      renderNotice("error", "The log holds a verdict on this that the rules do not give."),
    decision &&
      h(
        "ol.transitions",
        decision.transitions.map((state) => h("li", renderBadge(state))),
      ),
    renderEvidenceGraph(graph),
    h("div.columns", h("div.stack", left), h("div.stack", right)),
  ];
}

async function downloadProof(id, errorArea) {
  try {
    const url = URL.createObjectURL(await (await sendRequest(`events/${id}/proof`)).blob());
    h("a", { href: url, download: `${id}.tlog-proof` }).click();
    URL.revokeObjectURL(url);
  } catch (error) {
    setChildren(errorArea, renderNotice("error", capitalize(error.message)));
  }
}

function renderSummary(event) {
  const decision = event.story;
  const fields = renderFields({
    Says: renderUserText(event.summary),
    "Signed by": renderAgentLink(event.agent),
    Zone: [renderZoneLink(event.zone), renderMuted(` at position ${event.position}`)],
    Time: event.time.replace("T", " ").replace("Z", " UTC"),
    Id: renderCode(event.id),
    Risk: decision && formatFixed(decision.risk),
    "Held as": decision?.held_because.join("; "),
    "Approved by": decision?.approved_by.join(", "),
    "Ended as": decision?.ended_because && renderUserText(decision.ended_because),
  });
  return renderCard(capitalize(formatIdentifier(event.kind)), null, renderPadded(fields));
}

function renderHistory(decision, currentId) {
  const renderCheck = (each) =>
    h(
      "li",
      renderBadge(each.passed ? "passed" : "failed"),
      h("span.check-name", each.name),
      renderUserText(each.words),
    );
  const renderStep = (each) =>
    h(
      `li.${each.allowed === false ? "error" : getTone(each.state)}`,
      { "aria-current": each.id === currentId && "true" },
      h(
        "div.step-head",
        h("strong", formatIdentifier(each.kind)),
        renderAgentLink(each.agent),
        h("time.mono.muted", formatTimestamp(each.time)),
      ),
      h("a.row-link", { href: buildHref(`events/${each.id}`) }, renderUserText(each.summary)),
      each.checks?.length > 0 && h("ul.checks", each.checks.map(renderCheck)),
    );
  return renderCard("History", null, h("ol.steps", decision.history.map(renderStep)));
}

function renderPayload(title, { status }, text) {
  if (status === "none") return null;
  const explanations = {
    erased: "It was erased.",
    missing: "The store does not have it.",
    altered: "It does not match its hash.",
  };
  return renderCard(
    title,
    renderBadge(status),
    text == null ? renderPadded(renderMuted(explanations[status])) : renderVerbatim(text),
  );
}

function renderEvidenceGraph({ nodes, cut }) {
  if (nodes.length === 1)
    return renderCard("Evidence", null, renderPadded(renderMuted("It cites nothing, and nothing cites it.")));
  const columns = Map.groupBy(nodes, (node) => node.column);
  const firstColumn = Math.min(...columns.keys());
  const rowCount = Math.max(...[...columns.values()].map((column) => column.length));
  const positions = new Map();
  for (const [columnIndex, column] of columns) {
    const top = (rowCount - column.length) / 2;
    column.forEach((node, row) =>
      positions.set(node.id, [(columnIndex - firstColumn) * NODE_LAYOUT.columnStep, (top + row) * NODE_LAYOUT.rowStep]),
    );
  }
  const renderEdge = ([x1, y1], [x2, y2]) =>
    svg("path.cause", {
      d: buildCurvePath([x1 + NODE_LAYOUT.width, y1 + NODE_LAYOUT.height / 2], [x2, y2 + NODE_LAYOUT.height / 2]),
    });
  const edges = nodes.flatMap(({ id, line }) =>
    (line?.causes ?? [])
      .filter((cause) => positions.has(cause))
      .map((cause) => renderEdge(positions.get(cause), positions.get(id))),
  );
  const renderNode = ({ id, line, standing, column }) => {
    const [left, top] = positions.get(id);
    const style = {
      left: `${left}px`,
      top: `${top}px`,
      width: `${NODE_LAYOUT.width}px`,
      height: `${NODE_LAYOUT.height}px`,
    };
    const label = h(
      "span.muted",
      line ? formatIdentifier(line.kind) : formatShortId(id),
      standing && standing !== "stands" && renderBadge(standing),
    );
    const attributes = {
      style,
      href: line && buildHref(`events/${id}`),
      title: line?.summary,
      "aria-current": !column && "true",
    };
    return h("a.node", attributes, label, line ? renderUserText(line.summary) : !standing && "Outside your scope");
  };
  const size = {
    width: (columns.size - 1) * NODE_LAYOUT.columnStep + NODE_LAYOUT.width,
    height: (rowCount - 1) * NODE_LAYOUT.rowStep + NODE_LAYOUT.height,
  };
  const drawing = h("div.graph", svg("svg", size, edges), nodes.map(renderNode));
  return renderCard(
    "Evidence",
    renderMuted(cut ? "The nearest only; causes on the left" : "Causes on the left"),
    h("div.scroll.padded", drawing),
  );
}

function renderSignatures(signatures) {
  const columns = [
    ["Event", (each) => formatIdentifier(each.kind)],
    ["Signer", (each) => [renderAgentLink(each.agent), each.revoked_since && renderBadge("revoked")]],
    ["Key", (each) => h("span", { title: each.key }, `…${each.key.slice(-10)}`), "mono.muted.hide-on-mobile"],
    ["Signature", (each) => each.signature, "mono.muted.fill"],
  ];
  return renderCard("Signatures", renderMuted("Ed25519, checked on reading"), renderTable(columns, signatures));
}

function renderRawFields({
  story: decision,
  input,
  output,
  signer,
  depends_on,
  summary,
  standing_now,
  ...eventFields
}) {
  return h("details.card", h("summary", "All fields"), renderVerbatim(JSON.stringify(eventFields, null, 2)));
}
