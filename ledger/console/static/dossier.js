// A synthesized tool's code and validation report. The agent supplies both, so they may have any structure.

import { h } from "./dom.js";
import { formatFixed } from "./format.js";
import {
  renderBadge,
  renderCard,
  renderFields,
  renderMuted,
  renderPadded,
  renderUserText,
  renderVerbatim,
} from "./parts.js";

const toArray = (value) => (Array.isArray(value) ? value : []);
const renderValue = (value) => renderUserText(typeof value === "string" ? value : JSON.stringify(value));
const renderJsonDetails = (title, value) =>
  h("details", h("summary", title), renderVerbatim(JSON.stringify(value, null, 2)));

export function renderToolManifest({ name, gap, spec, code, report, risk, hosts }) {
  const renderCheck = (each) =>
    h(
      "div",
      renderBadge(each?.failed === 0 ? "passed" : "failed"),
      " ",
      renderValue(each?.name),
      renderMuted(", run: ", renderValue(each?.run)),
    );
  const fields = renderFields({
    Tool: renderValue(name),
    "Needed as": renderValue(gap),
    Network: hosts.length ? hosts.map((host) => h("div.mono", renderValue(host))) : "None",
    Risk: formatFixed(risk),
    Checks: toArray(report?.checks).map(renderCheck),
    Findings: toArray(report?.findings).map((each) =>
      h("div", renderValue(each?.check), ": ", renderValue(each?.message)),
    ),
  });
  const verdict = [renderMuted("As its agent reports"), renderBadge(report?.passed === true ? "passed" : "failed")];
  return [
    renderCard("Code", null, renderVerbatim(code)),
    renderCard(
      "Validation",
      verdict,
      renderPadded(fields),
      renderJsonDetails("The spec", spec),
      renderJsonDetails("The whole report", report),
    ),
  ];
}
