import { getJson, sendJson } from "../api.js";
import { h, setChildren, updateChildren } from "../dom.js";
import { capitalize, formatCount, formatFixed, formatPercent, formatPlural } from "../format.js";
import {
  buildHref,
  renderAgentLink,
  renderBadge,
  renderCard,
  renderCode,
  renderEmptyState,
  renderFields,
  renderFilterForm,
  renderFormField,
  renderHeading,
  renderMuted,
  renderNotice,
  renderPadded,
  renderPager,
  renderSigningForm,
  renderTable,
  renderUserText,
  renderVerbatim,
} from "../parts.js";

const PAGE_SIZE = 25;

const renderMode = (zone) => renderBadge(zone.observe ? "observe" : "enforce");
const renderOwnedPatterns = (zone) => [
  zone.owns.map((pattern) => h("code.chip", renderUserText(pattern))),
  zone.takes_the_rest ? renderMuted("whatever no other zone owns") : !zone.owns.length && renderMuted("nothing"),
];

export const createZonesPage = (context) => (context.id ? createZoneEditorPage(context) : createZoneListPage(context));

function createZoneListPage({ query }) {
  const list = h("section.card");
  const columns = [
    ["Zone", (zone) => h("a.row-link.mono", { href: buildHref(`zones/${zone.zone}`) }, zone.zone)],
    ["Mode", (zone) => [renderMode(zone), zone.gate.advice && renderBadge("too weak", "warning")]],
    ["Owns", renderOwnedPatterns, "fill.hide-on-mobile"],
    ["Strength", (zone) => formatFixed(zone.strength), "number"],
    ["Predicted least", (zone) => formatFixed(zone.gate.predicted_min_strength), "number.muted.hide-on-mobile"],
    ["Waiting", (zone) => formatCount(zone.awaiting_approval), "number.hide-on-mobile"],
    ["Events", (zone) => formatCount(zone.events), "number.hide-on-mobile"],
    ["", (zone) => h("a", { href: buildHref(`zones/${zone.zone}`), tabindex: -1 }, "Change")],
  ];
  async function update() {
    const response = await getJson("zones", { ...query, limit: PAGE_SIZE });
    const emptyState = renderEmptyState("No zones", "Add one with ", renderCode("ledger zone add G1.U1.P1.Z1"));
    updateChildren(
      list,
      response.total
        ? [renderTable(columns, response.zones), renderPager("zones", query, response.total, PAGE_SIZE)]
        : emptyState,
    );
  }
  const filter = renderFilterForm(
    "zones",
    renderFormField("zone", h("input", { name: "zone", placeholder: "G1.U*", value: query.zone })),
  );
  return { view: [renderHeading("Zones"), filter, list], update, counterName: "figures" };
}

function createZoneEditorPage({ session, id }) {
  const [currentSettings, policy, result] = [h("div"), h("div"), h("div.stack")];
  const strength = h("input", { type: "number", min: 0, max: 1, step: "any", required: true });
  const owns = h("textarea.mono", { rows: 3, spellcheck: "false", placeholder: "order/*" });
  const controls = [
    renderFormField("Strength, from 0 to 1", strength),
    renderFormField("Owns, one pattern a line", owns),
  ];
  const button = h("button", "Show what would change");
  // A preview is valid only for the values that it was computed from.
  const form = h("form.padded.stack", { onsubmit: previewChange, oninput: discardPreview }, controls, h("div", button));
  let initialOwns;
  let editCount = 0;

  function discardPreview() {
    editCount += 1;
    setChildren(result);
  }

  async function update() {
    const zone = await getJson(`zones/${id}`);
    if (initialOwns === undefined) {
      strength.value = zone.strength;
      owns.value = zone.owns.join("\n");
      initialOwns = owns.value;
    }
    setChildren(currentSettings, renderPadded(renderSettings(zone)));
    setChildren(policy, renderVerbatim(zone.policy));
  }

  async function previewChange(event) {
    event.preventDefault();
    const patterns = owns.value
      .split("\n")
      .map((line) => line.trim())
      .filter(Boolean);
    const change = { strength: strength.valueAsNumber, owns: owns.value === initialOwns ? null : patterns };
    const editCountAtRequest = editCount;
    button.disabled = true;
    try {
      const preview = await sendJson(`zones/${id}/what-if`, change);
      if (editCountAtRequest === editCount)
        setChildren(
          result,
          renderCard("What if", renderBadge("simulated"), renderPreview(preview), renderApplyForm(change, preview)),
        );
    } catch (error) {
      setChildren(result, renderNotice("error", capitalize(error.message)));
    }
    button.disabled = false;
  }

  function renderApplyForm(change, { seen }) {
    if (session.signs_as_root === "no")
      return h("footer", renderMuted("Only the root can apply this, with its own key."));
    async function onSubmit(values) {
      await sendJson(`zones/${id}`, { ...change, ...values, seen }, "PATCH");
      initialOwns = undefined;
      setChildren(result, renderNotice("success", "Applied, and recorded in the zone's log."));
      await update();
    }
    const buttons = [["Apply this change", "", "primary"]];
    return renderSigningForm({ signing: session.signs_as_root, keyName: "root", rationale: false, buttons, onSubmit });
  }

  const heading = renderHeading(id, h("a", { href: buildHref("timeline", { zone: id }) }, "Timeline"));
  const cards = h("div.auto-grid", renderCard("Now", null, currentSettings), renderCard("Change", null, form));
  return {
    view: [heading, cards, result, h("details.card", h("summary", "The whole policy"), policy)],
    update,
    counterName: "figures",
  };
}

function renderSettings(zone) {
  return renderFields({
    Mode: renderMode(zone),
    Strength: [
      formatFixed(zone.strength),
      renderMuted(`; the model predicts that it needs ${formatFixed(Math.max(zone.gate.predicted_min_strength, 0))}`),
    ],
    Advice: zone.gate.advice,
    Owns: renderOwnedPatterns(zone),
    Waiting: formatPlural(zone.awaiting_approval, "decision"),
    Events: formatCount(zone.events),
  });
}

function renderPreview({ what_if, changed, policy_changes }) {
  const createChangeRenderer = (name, formatValue) => (each) => [
    each.before && renderMuted(`${formatValue(each.before[name])} → `),
    formatValue(each.after[name]),
  ];
  const forecasts = [
    ["Predicted for", (each) => each.zone, "mono.fill"],
    ["Agents", (each) => formatCount(each.agents), "number.hide-on-mobile"],
    ["Strength", createChangeRenderer("strength", formatFixed), "number"],
    ["Completion", createChangeRenderer("completion", formatPercent), "number"],
    ["Defection", createChangeRenderer("defection", formatPercent), "number.hide-on-mobile"],
    ["Throughput", createChangeRenderer("throughput", formatFixed), "number.hide-on-mobile"],
  ];
  const changes = [
    [
      "Request",
      (each) =>
        h("a.row-link", { href: buildHref(`events/${each.request}`) }, renderUserText(each.action ?? each.kind)),
      "fill",
    ],
    ["Agent", (each) => renderAgentLink(each.agent), "hide-on-mobile"],
    ["Was", (each) => renderMuted(each.before)],
    ["Would be", (each) => [each.after, each.new_zone !== each.zone && renderMuted(` in ${each.new_zone}`)]],
  ];
  const notes = [
    h(
      "strong",
      `${formatCount(changed)} of the last ${formatPlural(what_if.requests, "request")} would have had another verdict.`,
    ),
    renderMuted(what_if.caveat),
    what_if.unreproduced > 0 &&
      renderMuted(`${formatPlural(what_if.unreproduced, "verdict")} could not be reproduced.`),
    policy_changes &&
      renderNotice("warning", "Decisions that have not yet run, approved or not, must then be proposed again."),
  ];
  return [
    h("div.padded.notes", notes),
    renderTable(forecasts, what_if.forecasts),
    changed > 0 && renderTable(changes, what_if.changes),
  ];
}
