"use strict";
// What all charts share. `data` is made by charts.py.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const BLUE = "#0072b2";
const VERMILION = "#d55e00";
const GREY = "#b8b8b8";
const INK = "#1c2530";
const hasWebgl = Boolean(document.createElement("canvas").getContext("webgl"));
const isNarrow = () => document.body.clientWidth < 640;
const range = (count, first = 0) => Array.from({ length: count }, (_, index) => first + index);

// Returns the numbers in base64 `text` as a typed array of the class `Type`.
function unpack(text, Type) {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  return new Type(bytes.buffer);
}

// Escapes a user's text, since Plotly reads tags and entities in everything that it shows.
const literal = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

// Returns the layout of an axis in the report's style.
function axis(title, more = {}) {
  const lines = { gridcolor: "#edf0f3", zerolinecolor: "#c9d0d7", linecolor: "#aab3bc", showline: true };
  return { title: { text: title, standoff: 8 }, automargin: true, exponentformat: "power", ...lines, ...more };
}

// Draws a chart in the element `id`. `layout` must have a height.
function draw(id, traces, layout) {
  const shared = {
    width: byId(id).clientWidth,
    font: { family: getComputedStyle(document.body).fontFamily, size: isNarrow() ? 11 : 13, color: INK },
    margin: { l: 10, r: 10, t: 28, b: 10 },
    hovermode: "closest",
    hoverlabel: { bgcolor: "white", font: { color: INK } },
    showlegend: false,
    dragmode: isNarrow() ? false : "zoom", // On a phone, a drag scrolls the page.
  };
  const buttons = layout.scene ? ["toImage", "resetCameraDefault3d"] : ["toImage", "zoom2d", "pan2d", "resetScale2d"];
  const config = {
    displaylogo: false,
    typesetMath: false,
    modeBarButtons: [buttons],
    toImageButtonOptions: { filename: id, scale: 3 },
  };
  byId(id).style.height = `${layout.height}px`;
  return Plotly.newPlot(id, traces, { ...shared, ...layout }, config);
}

// Runs `chart` now, whenever one of `controls` changes, and when the page gets another width.
function keepDrawn(chart, controls = []) {
  let width = document.body.clientWidth;
  let timer;
  chart();
  for (const id of controls) byId(id).addEventListener("change", chart);
  addEventListener("resize", () => {
    if (document.body.clientWidth === width) return;
    width = document.body.clientWidth;
    clearTimeout(timer);
    timer = setTimeout(chart, 100);
  });
}
