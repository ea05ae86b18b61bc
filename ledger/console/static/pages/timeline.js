import { getJson } from "../api.js";
import { h, updateChildren } from "../dom.js";
import { compareCoordinates } from "../format.js";
import { renderLanes } from "../lanes.js";
import {
  buildHref,
  renderEmptyState,
  renderEventTable,
  renderFilterForm,
  renderFormField,
  renderHeading,
  renderMuted,
} from "../parts.js";

const PAGE_SIZE = 100;
const FILTER_PLACEHOLDERS = {
  zone: "G1.U*",
  agent: "G1.U1.P1.Z1.A1",
  task: "",
  resource: "",
  since: "90m",
  until: "2030-01-31",
};

const compareNewestFirst = (a, b) =>
  Number(BigInt(b.lamport) - BigInt(a.lamport)) || compareCoordinates(b.zone, a.zone);

export const createTimelinePage = (context) => createEventListPage(context, "timeline", "Timeline", {});
export const createDecisionsPage = (context) =>
  createEventListPage(context, "decisions", "Decisions", { kind: "proposal" });

function createEventListPage({ session, query }, path, title, fixedFilters) {
  const diagram = h("section.card", { hidden: true });
  const list = h("section.card");
  const liveCheckbox = h("input", { type: "checkbox", checked: true, onchange: update });
  let displayed = { events: [], more: false, stamp: 0 };

  async function update() {
    if (!liveCheckbox.checked) return;
    // After the first response, query only the zones that have new records.
    const response = await getJson("timeline", {
      ...query,
      ...fixedFilters,
      changed_since: query.before ? null : displayed.stamp,
    });
    const rowsByPosition = new Map(
      [...displayed.events, ...response.events].map((row) => [`${row.zone} ${row.lamport}`, row]),
    );
    const rows = [...rowsByPosition.values()].sort(compareNewestFirst);
    displayed = {
      events: rows.slice(0, PAGE_SIZE),
      more: displayed.more || response.more || rows.length > PAGE_SIZE,
      stamp: response.stamp,
    };
    drawEvents(displayed);
  }

  function drawEvents({ events, more }) {
    diagram.hidden = Boolean(fixedFilters.kind) || !events.length;
    if (!events.length) return updateChildren(list, renderNoEvents(query, fixedFilters));
    if (!diagram.hidden) {
      const scrollTop = diagram.firstChild?.scrollTop;
      updateChildren(diagram, renderLanes(events, list.clientWidth));
      diagram.firstChild.scrollTo(diagram.firstChild.scrollWidth, scrollTop);
    }
    const renderPageLink = (label, before) => h("a.button", { href: buildHref(path, { ...query, before }) }, label);
    const pageLinks = [query.before && renderPageLink("Newest"), more && renderPageLink("Older", events.at(-1).id)];
    updateChildren(
      list,
      renderEventTable(events),
      h("footer", renderMuted("Newest first, in causal order"), pageLinks),
    );
  }

  const inputs = Object.entries(FILTER_PLACEHOLDERS).map(([name, placeholder]) =>
    renderFormField(name, h("input", { name, placeholder, value: query[name], spellcheck: "false" })),
  );
  const options = session.kinds.map((kind) => h("option", { selected: kind === query.kind }, kind));
  const kinds =
    !fixedFilters.kind &&
    renderFormField("kind", h("select", { name: "kind" }, h("option", { value: "" }, "any"), options));
  const heading = renderHeading(title, !query.before && h("label.switch", liveCheckbox, "Live"));
  return {
    view: [heading, renderFilterForm(path, inputs, kinds), diagram, list],
    update,
    counterName: !query.before && "events",
  };
}

function renderNoEvents(query, fixedFilters) {
  if (Object.keys(query).length)
    return renderEmptyState("Nothing matches", "Events that match will appear here as they happen.");
  return renderEmptyState(
    `No ${fixedFilters.kind ? "decisions" : "events"} yet`,
    "They will appear here as agents work.",
  );
}
