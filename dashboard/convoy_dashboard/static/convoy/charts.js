// Draws the charts that charts.py describes, and keeps them current.
const LIVE_MILLISECONDS = 2000;

const token = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
// Plotly reads tags in any text that it is given.
const plain = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function tracesOf({ name, x, y, colour, spread, labels, bars }) {
  const color = token(`c${colour % 8}`);
  const trace = { name: plain(name), x, y, marker: { color, size: labels ? 9 : 5 }, line: { color, width: 1.8 } };
  if (bars) return [{ ...trace, type: "bar" }];
  if (labels) {
    const marker = { ...trace.marker, opacity: 0.8, symbol: colour ? "diamond" : "circle" };
    return [{ ...trace, marker, mode: "markers", text: labels.map(plain), hovertemplate: "%{text}<br>%{y:.2f}%<extra></extra>" }];
  }
  const line = { ...trace, mode: x.length < 25 ? "lines+markers" : "lines", yhoverformat: ".4~g", zorder: name === "validation" ? 1 : 0 };
  if (!spread) return [line];
  const edge = (sign) => ({ x, y: y.map((value, n) => value + sign * spread[n]), mode: "lines", line: { width: 0 }, hoverinfo: "skip" });
  return [edge(-1), { ...edge(1), fill: "tonexty", fillcolor: `${color}30` }, line];
}

function layoutOf(chart, { log, range }) {
  const quiet = token("quiet");
  const axis = (title) => ({ title: { text: title, standoff: 6, font: { size: 12 } }, ticklabelstandoff: 4, gridcolor: token("faint"), zeroline: false, automargin: true });
  const isScatter = chart.traces[0].labels;
  const markLabel = { font: { size: 11, color: quiet }, textposition: "end", textangle: -90, xanchor: "right", yanchor: "bottom" };
  const xaxis = { ...axis(chart.x_title), type: chart.log_x ? "log" : "linear", ...(chart.log_x && { tickformat: "~s", dtick: "D2" }), range, autorange: !range };
  if (chart.ticks) Object.assign(xaxis, { tickvals: chart.traces[0].x, ticktext: chart.ticks.map(plain), showgrid: false });
  return {
    height: 250,
    margin: { l: 8, r: 8, t: 8, b: 8 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: quiet },
    hovermode: isScatter ? "closest" : "x unified",
    hoverlabel: { bgcolor: token("card"), bordercolor: token("line"), font: { color: token("ink") }, namelength: 40 },
    showlegend: chart.traces.length + (chart.lines ?? []).length > 1 && !chart.no_legend,
    legend: { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom" },
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    xaxis,
    yaxis: { ...axis(chart.y_title), type: log ? "log" : "linear", ...(log && { tickformat: "~g", nticks: 5 }), rangemode: isScatter ? "normal" : "tozero" },
    shapes: [
      ...(chart.lines ?? []).map(({ y, label }) => ({ type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y, line: { color: token("c2"), width: 1.6, dash: "dash" }, name: label, showlegend: true })),
      ...(chart.marks ?? []).map(({ x, label }) => ({ type: "line", yref: "paper", y0: 0, y1: 1, x0: x, x1: x, line: { color: quiet, width: 1, dash: "dot" }, label: { ...markLabel, text: label } })),
    ],
  };
}

function watch(section) {
  const controls = section.querySelector("[data-chart-controls]");
  let answer, range, timer;
  let latestRequest = 0;

  function draw() {
    const plots = [...section.querySelectorAll("[data-chart]")];
    const hasData = (plot) => answer.charts[plot.dataset.chart].traces.length > 0;
    for (const plot of plots) plot.closest("figure").hidden = !hasData(plot);
    for (const note of section.querySelectorAll("[data-with-charts], [data-chart-controls]")) note.hidden = !plots.some(hasData);
    for (const note of section.querySelectorAll("[data-without-charts]")) note.hidden = plots.some(hasData);
    for (const plot of plots.filter(hasData)) {
      const chart = answer.charts[plot.dataset.chart];
      const isNew = !plot.data;
      const layout = { ...layoutOf(chart, { log: controls?.log.checked, range }), uirevision: `${range} ${controls?.axis.value} ${controls?.log.checked}` };
      Plotly.react(plot, chart.traces.flatMap(tracesOf), layout, { displayModeBar: false, responsive: true, showTips: false, doubleClick: "autosize" });
      if (isNew && controls) plot.on("plotly_relayout", zoomAll);
    }
  }

  // A long curve is thinned, so a closer look needs its points again.
  function zoomAll(change) {
    if (!("xaxis.range[0]" in change || change["xaxis.autorange"])) return;
    range = change["xaxis.autorange"] ? undefined : [change["xaxis.range[0]"], change["xaxis.range[1]"]];
    load();
  }

  async function load() {
    clearTimeout(timer);
    const request = ++latestRequest;
    const address = new URL(section.dataset.charts, location);
    address.searchParams.set("axis", controls.axis.value);
    if (range) ["start", "end"].forEach((name, n) => address.searchParams.set(name, range[n]));
    const loaded = await fetch(address).then((response) => response.json()).catch(() => null);
    if (request !== latestRequest) return;
    if (loaded && !document.querySelector(".dragcover")) {
      answer = loaded;
      draw();
    }
    if (!answer || answer.live) timer = setTimeout(load, LIVE_MILLISECONDS);
  }

  document.addEventListener("theme", () => answer && draw());
  controls?.addEventListener("change", ({ target }) => {
    if (target.name === "axis") range = undefined;
    load();
  });
  if (section.dataset.charts) return load();
  answer = JSON.parse(section.querySelector("script").textContent);
  draw();
}

document.querySelectorAll("[data-charts]").forEach(watch);
