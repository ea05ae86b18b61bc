// Components that the pages share.

import { buildQueryString } from "./api.js";
import { h, setChildren } from "./dom.js";
import { capitalize, formatIdentifier, formatPercent, formatRelativeTime, formatTimestamp } from "./format.js";

const TONES = {
  success: ["completed", "approved", "stands", "verified", "passed", "active", "closed"],
  warning: ["approval_required", "expired", "erased", "observe", "deprecated"],
  error: [
    "rejected",
    "failed",
    "refused",
    "invalidated",
    "missing",
    "altered",
    "open",
    "revoked",
    "rolled_back",
    "disabled",
  ],
  info: ["executed", "acknowledged"],
};

export const getTone = (status) => Object.keys(TONES).find((tone) => TONES[tone].includes(status)) ?? "";
export const renderBadge = (status, tone = getTone(status)) => h(`span.badge.${tone}`, formatIdentifier(status));
export const buildHref = (path, query = {}) => `#/${path}${buildQueryString(query)}`;
export const renderCode = (text) => h("code", text);
export const renderMuted = (...children) => h("span.muted", children);
export const renderTime = (time) => h("time", { datetime: time, title: time }, formatRelativeTime(time));
export const renderAgentLink = (agent) => h("a.mono.plain-link", { href: buildHref("timeline", { agent }) }, agent);
export const renderZoneLink = (zone) => h("a.mono.plain-link", { href: buildHref("timeline", { zone }) }, zone);
export const renderNotice = (tone, ...children) =>
  h(`p.notice.${tone}`, { role: tone === "error" && "alert" }, children);
export const renderEmptyState = (title, ...hint) => h("div.empty", h("strong", title), h("p", hint));
export const renderHeading = (title, ...aside) => h("header.heading", h("h1", title), h("div.aside", aside));

/** Isolates the text's direction, so that it cannot reorder the surrounding text. */
export const renderUserText = (text) => h("bdi.user-text", text);

/** Shows a value or source code with its characters in logical order. */
export const renderVerbatim = (text) => h("pre.verbatim", text);

export const renderCard = (title, aside, ...children) =>
  h("section.card", h("header", h("h2", title), h("div.aside", aside)), children);

export const renderPadded = (...children) => h("div.padded", children);

/** Renders a definition list, and omits the entries that have no value. */
export function renderFields(values) {
  const entries = Object.entries(values).filter(([, value]) => value != null && value !== false && value.length !== 0);
  return h(
    "dl",
    entries.map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
}

/** Each column is [title, row => cell, classes]. */
export function renderTable(columns, rows, isCurrent = () => false) {
  const renderCells = (row) => columns.map(([, renderCell, classes = ""]) => h(`td.${classes}`, renderCell(row)));
  const titles = columns.map(([title, , classes = ""]) => h(`th.${classes}`, { scope: "col" }, title));
  const body = rows.map((row) => h("tr", { "aria-current": isCurrent(row) && "true" }, renderCells(row)));
  return h("div.scroll", h("table", h("thead", h("tr", titles)), h("tbody", body)));
}

export function renderEventTable(rows) {
  const renderKind = (row) =>
    row.refused ? renderBadge("refused") : row.state ? renderBadge(row.state) : renderMuted(formatIdentifier(row.kind));
  const columns = [
    ["Time (UTC)", (row) => h("time", { title: row.time }, formatTimestamp(row.time)), "mono.muted.hide-on-mobile"],
    ["Signed by", (row) => renderAgentLink(row.agent), "hide-on-mobile"],
    [rows.every((row) => row.state) ? "State" : "Kind", renderKind],
    ["What", (row) => h("a.row-link", { href: buildHref(`events/${row.id}`) }, renderUserText(row.summary)), "fill"],
    ["Zone", (row) => renderZoneLink(row.zone), "hide-on-mobile.desktop-only"],
  ];
  return renderTable(columns, rows);
}

export function renderMeter(fraction, tone = "") {
  const bar = h("span.track", h(`span.bar.${tone}`, { style: { width: `${100 * fraction}%` } }));
  return h("span.meter", bar, h("span.number", formatPercent(fraction)));
}

export function renderPager(path, query, total, pageSize) {
  const skip = Number(query.skip ?? 0);
  const renderPageLink = (label, targetSkip, isEnabled) =>
    isEnabled && h("a.button", { href: buildHref(path, { ...query, skip: targetSkip }) }, label);
  const range = renderMuted(`${skip + 1} to ${Math.min(skip + pageSize, total)} of ${total}`);
  const pageLinks = [
    renderPageLink("Previous", Math.max(skip - pageSize, 0), skip > 0),
    renderPageLink("Next", skip + pageSize, skip + pageSize < total),
  ];
  return total > pageSize && h("footer", range, pageLinks);
}

export const renderFormField = (label, control) => h("label.field", h("span", label), control);

/** The form's values go into the URL, so that a view can be bookmarked and shared. */
export function renderFilterForm(path, ...controls) {
  const applyFilters = (event) => {
    event.preventDefault();
    location.hash = buildHref(path, Object.fromEntries(new FormData(event.currentTarget)));
  };
  return h("form.filters", { role: "search", onsubmit: applyFilters }, controls, h("button", "Filter"));
}

/** The disabled first button stops Enter from submitting, so the user must choose an action explicitly. */
export function renderSigningForm({ signing, keyName, rationale = true, buttons, onSubmit }) {
  const passphraseInput = h("input", { type: "password", name: "passphrase", autocomplete: "off", required: true });
  const errorArea = h("div.form-error");
  const controls = h(
    "fieldset",
    h("button", { hidden: true, disabled: true }),
    rationale && renderFormField("Why (kept for ever)", h("input", { name: "rationale", autocomplete: "off" })),
    signing === "passphrase" && renderFormField(`Passphrase of ${keyName}`, passphraseInput),
    buttons.map(([label, value, tone = ""]) => h(`button.${tone}`, { value }, label)),
  );
  async function handleSubmit(event) {
    event.preventDefault();
    const values = Object.fromEntries(new FormData(event.currentTarget));
    passphraseInput.value = "";
    controls.disabled = true;
    try {
      await onSubmit(values, event.submitter.value);
      setChildren(errorArea);
    } catch (error) {
      setChildren(errorArea, renderNotice("error", capitalize(error.message)));
    } finally {
      controls.disabled = false;
    }
  }
  const unprotectedKeyNote =
    signing === "unprotected" && h("p.muted", `Signs with the key of ${keyName}, which has no passphrase.`);
  return h("form.signing", { onsubmit: handleSubmit }, controls, unprotectedKeyNote, errorArea);
}
