// Plotly is loaded after a page has rendered its data. It parses markup in labels, so never pass it users' text.

import { h } from "./dom.js";

let plotlyPromise;

function loadPlotly() {
  plotlyPromise ??= new Promise((resolve, reject) => {
    const script = h("script", { src: "plotly.js", onload: () => resolve(window.Plotly), onerror: reject });
    requestAnimationFrame(() => setTimeout(() => document.head.append(script)));
  });
  return plotlyPromise;
}

function readThemeColours() {
  const probe = document.body.appendChild(h("span"));
  const resolveColour = (name) => {
    probe.style.color = `var(--${name})`;
    return [name, getComputedStyle(probe).color];
  };
  const colours = Object.fromEntries(
    ["text", "muted", "line", "surface", "accent", "error", "band"].map(resolveColour),
  );
  probe.remove();
  return colours;
}

/** `buildFigure` takes the theme's colours and returns { traces, x, y }. */
export async function drawPlot(element, buildFigure) {
  const Plotly = await loadPlotly();
  if (!element.isConnected) return;
  const colours = readThemeColours();
  const { traces, x, y } = buildFigure(colours);
  const axis = { gridcolor: colours.line, zeroline: false, fixedrange: true, automargin: true, ticklabelstandoff: 5 };
  const layout = {
    margin: { l: 8, r: 16, t: 8, b: 8 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: getComputedStyle(element).fontFamily, size: 11, color: colours.muted },
    hoverlabel: { bgcolor: colours.surface, bordercolor: colours.line, font: { color: colours.text } },
    showlegend: true,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
    xaxis: { ...axis, ...x },
    yaxis: { ...axis, ...y },
  };
  await Plotly.react(element, traces, layout, { displayModeBar: false, responsive: true });
}

export const renderChart = (label) => h("div.chart", { role: "img", "aria-label": label });

/** Plotly keeps a window listener for each chart until the chart is purged. */
export function releaseCharts(container) {
  for (const element of container.querySelectorAll(".js-plotly-plot")) window.Plotly.purge(element);
}
