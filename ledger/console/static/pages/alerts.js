import { getJson, sendJson } from "../api.js";
import { h, setChildren, updateChildren } from "../dom.js";
import { capitalize, formatIdentifier, formatPlural } from "../format.js";
import {
  buildHref,
  renderAgentLink,
  renderBadge,
  renderCard,
  renderCode,
  renderEmptyState,
  renderEventTable,
  renderFields,
  renderHeading,
  renderMuted,
  renderPadded,
  renderPager,
  renderSigningForm,
  renderTime,
  renderUserText,
  renderZoneLink,
} from "../parts.js";

const PAGE_SIZE = 25;

const renderAlertState = (alert) =>
  renderBadge(alert.state === "open" && alert.acknowledged_by ? "acknowledged" : alert.state);

/** `text` comes from the ledger's detectors, not from a user, and has commands between backticks. */
const renderAdvice = (text) => text.split("`").map((part, index) => (index % 2 ? renderCode(part) : part));

export function createAlertsPage({ session, id, query }) {
  const [list, total] = [h("section.card.queue"), renderMuted()];
  const [summary, evidence] = [h("div"), h("div.stack")];
  const form = renderAcknowledgementForm(session, async (values) => {
    await sendJson(`alerts/${id}/acknowledgement`, values);
    await update();
  });
  const detail = h("div.stack");

  async function update() {
    const response = await getJson("alerts", { skip: query.skip, limit: PAGE_SIZE });
    id ??= response.alerts[0]?.id;
    setChildren(total, formatPlural(response.total, "alert"));
    const emptyState = renderEmptyState(
      "No alerts",
      "Defection, a rise in conflicts or a damaged log will appear here.",
    );
    updateChildren(
      list,
      response.total ? response.alerts.map(renderListItem) : emptyState,
      renderPager("alerts", query, response.total, PAGE_SIZE),
    );
    if (!id) return;
    const details = await getJson(`alerts/${id}`);
    if (!detail.firstChild) setChildren(detail, h("section.card", summary, form), evidence);
    form.hidden = !details.can_be_acknowledged;
    updateChildren(summary, renderAlertSummary(details.alert));
    updateChildren(
      evidence,
      details.evidence.length > 0 && renderCard("Evidence", null, renderEventTable(details.evidence)),
    );
  }

  const renderListItem = (alert) =>
    h(
      "a.row-link",
      { href: buildHref(`alerts/${alert.id}`, query), "aria-current": alert.id === id && "true" },
      h("span.space-between", h("strong", capitalize(formatIdentifier(alert.kind))), renderAlertState(alert)),
      h("span.space-between.muted", h("span.mono", alert.agent ?? alert.zone), renderTime(alert.time)),
    );
  return {
    view: [renderHeading("Alerts", total), h("div.master-detail", list, detail)],
    update,
    counterName: "events",
  };
}

function renderAlertSummary(alert) {
  const fields = renderFields({
    What: renderUserText(alert.summary),
    "What to do": renderAdvice(alert.action),
    Agent: alert.agent && renderAgentLink(alert.agent),
    Zone: renderZoneLink(alert.zone),
    Opened: renderTime(alert.time),
    Closed: alert.closed_time && renderTime(alert.closed_time),
    "Seen by": alert.acknowledged_by && [
      alert.acknowledged_by,
      alert.acknowledgement && [": ", renderUserText(alert.acknowledgement)],
    ],
  });
  return [
    h("header", h("h2", capitalize(formatIdentifier(alert.kind))), renderAlertState(alert)),
    renderPadded(fields),
  ];
}

function renderAcknowledgementForm(session, onSubmit) {
  if (session.signs_as_approver === "no")
    return h("footer", renderMuted("An approver can acknowledge this, with their own key."));
  return renderSigningForm({
    signing: session.signs_as_approver,
    keyName: session.name,
    buttons: [["Acknowledge", "", "primary"]],
    onSubmit,
  });
}
