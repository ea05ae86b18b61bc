import { getJson, sendJson } from "../api.js";
import { h, setChildren, updateChildren } from "../dom.js";
import { capitalize, formatFixed, formatIdentifier, formatPlural } from "../format.js";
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
  renderNotice,
  renderPadded,
  renderSigningForm,
  renderTime,
  renderUserText,
  renderVerbatim,
  renderZoneLink,
} from "../parts.js";
import { renderToolManifest } from "../dossier.js";

export function createApprovalsPage({ session, id, query }) {
  const queue = h("section.card.queue");
  const detail = h("div.stack");
  const total = h("span.muted");
  let updateReview;

  async function update() {
    const { waiting, more, total: totalCount } = await getJson("approvals", { after: query.after });
    // Keep the selected decision when the queue changes, so that the approver answers the one that they read.
    id ??= waiting[0]?.id;
    setChildren(total, `${formatPlural(totalCount, "decision")} waiting`);
    const renderPageLink = (label, after) => h("a.button", { href: buildHref("approvals", { after }) }, label);
    const pageLinks = [query.after && renderPageLink("Oldest"), more && renderPageLink("Newer", waiting.at(-1).id)];
    const emptyState = renderEmptyState("Nothing is waiting", "A decision that needs a person will appear here.");
    updateChildren(
      queue,
      waiting.length ? waiting.map(renderListItem) : emptyState,
      (more || query.after) && h("footer", pageLinks),
    );
    if (!id) return;
    const request = await getJson(`approvals/${id}`);
    if (!updateReview && detail.isConnected) history.replaceState(null, "", buildHref(`approvals/${id}`, query));
    updateReview ??= mountReview(request, session, detail, update);
    updateReview(request);
  }

  const renderListItem = (each) =>
    h(
      "a.row-link",
      { href: buildHref(`approvals/${each.id}`, query), "aria-current": each.id === id && "true" },
      h("span.space-between", h("strong", renderUserText(each.action)), renderMuted(renderTime(each.since))),
      h(
        "span.space-between.muted",
        each.task ? renderUserText(each.task) : h("span.mono", each.agent),
        `risk ${formatFixed(each.risk)}`,
      ),
    );
  return {
    view: [renderHeading("Approvals", total), h("div.master-detail", queue, detail)],
    update,
    counterName: "events",
  };
}

/** Renders the immutable parts into `detail`, and returns a function that updates the other parts. */
function mountReview(request, session, detail, update) {
  const [state, status] = [h("span"), h("div.padded.stack")];
  const form = renderAnswerForm(request, session, update);
  const historyLink = h("a", { href: buildHref(`events/${request.id}`) }, "History");
  setChildren(
    detail,
    renderCard(
      "What will run",
      [state, historyLink],
      renderPadded(renderProposal(request)),
      !request.tool && renderInput(request.input),
    ),
    request.tool && renderToolManifest(request.tool),
    request.tool && h("details.card", h("summary", "The whole input"), renderInput(request.input)),
    request.evidence.length > 0 && renderCard("It rests on", null, renderEventTable(request.evidence)),
    renderCard("Your answer", null, status, form),
  );
  return (current) => {
    const isWaiting = current.state === "approval_required";
    setChildren(state, renderBadge(current.state));
    setChildren(status, isWaiting ? renderApprovalStatus(current) : renderOutcome(current));
    form.hidden = !isWaiting;
  };
}

function renderProposal({ proposal, agent, zone }) {
  const renderLines = (texts) => texts.map((text) => h("div.mono", text));
  const renderPairs = (values) =>
    Object.entries(values).map(([name, value]) => [renderUserText(name), " = ", renderUserText(JSON.stringify(value))]);
  return renderFields({
    Action: h("strong", renderUserText(proposal.action)),
    Agent: [renderAgentLink(agent), renderMuted(" in "), renderZoneLink(zone)],
    "It says": renderUserText(proposal.rationale),
    Task: proposal.task && renderCode(renderUserText(proposal.task)),
    Reads: renderLines(renderPairs(proposal.reads)),
    Writes: renderLines(proposal.writes.map(renderUserText)),
    Attributes: renderLines(renderPairs(proposal.attributes)),
    Confidence: proposal.confidence != null && formatFixed(proposal.confidence),
  });
}

const renderInput = (input) =>
  input == null
    ? renderPadded(renderNotice("error", "Its input is erased or lost, so it cannot be approved."))
    : renderVerbatim(input);

function renderApprovalStatus(request) {
  const names = request.approved_by.length ? ` (${request.approved_by.join(", ")})` : "";
  const fields = renderFields({
    "Held as": request.held_because.map((reason) => h("div", capitalize(reason))),
    Risk: formatFixed(request.risk),
    Approvals: `${request.approved_by.length} of ${request.approvals_needed}${names}`,
    Expires: request.expires && renderTime(request.expires),
    Changed: !request.objections.length && "Nothing that the gate checks, since it was proposed",
  });
  return [
    fields,
    request.objections.map((objection) => renderNotice("error", "Changed since: ", renderUserText(objection))),
  ];
}

function renderOutcome({ state, approved_by }) {
  const text = approved_by.length ? `Approved by ${approved_by.join(", ")}. ` : "";
  const tone = ["approved", "executed", "completed"].includes(state) ? "success" : "warning";
  return renderNotice(
    tone,
    text,
    `It is now ${formatIdentifier(state)}. `,
    h("a", { href: buildHref("approvals") }, "Next"),
  );
}

function renderAnswerForm(request, session, update) {
  if (session.signs_as_approver === "no") {
    return renderPadded(
      renderMuted(`${session.name} has no approver's key here. `),
      renderCode(`ledger approve ${request.id} --as NAME`),
    );
  }
  const approveButtons = request.input == null ? [] : [["Approve for one run", "approve", "primary"]];
  return renderSigningForm({
    signing: session.signs_as_approver,
    keyName: session.name,
    buttons: [
      ["Reject", "reject"],
      ...(request.tool ? [["Ask for changes", "request_changes"]] : []),
      ...approveButtons,
    ],
    async onSubmit(values, answer) {
      await sendJson(`approvals/${request.id}`, { ...values, answer, binding: request.binding });
      await update();
    },
  });
}
