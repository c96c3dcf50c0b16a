"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const [BLUE, VERMILION, GREY, INK] = ["#0072b2", "#d55e00", "#b8b8b8", "#1c2530"];
const webgl = Boolean(document.createElement("canvas").getContext("webgl"));
const narrow = () => document.body.clientWidth < 640;
const range = (count, first = 0) => Array.from({ length: count }, (_, at) => first + at);
const unpack = (text, Kind) => new Kind(Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer);

// Plotly reads tags and entities in every text that it shows.
const literal = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function axis(title, more = {}) {
  const lines = { gridcolor: "#edf0f3", zerolinecolor: "#c9d0d7", linecolor: "#aab3bc", showline: true };
  return { title: { text: title, standoff: 8 }, automargin: true, exponentformat: "power", ...lines, ...more };
}

function draw(id, traces, layout) {
  const shared = {
    width: byId(id).clientWidth,
    font: { family: getComputedStyle(document.body).fontFamily, size: narrow() ? 11 : 13, color: INK },
    margin: { l: 10, r: 10, t: 28, b: 10 },
    hovermode: "closest",
    hoverlabel: { bgcolor: "white", font: { color: INK } },
    showlegend: false,
    dragmode: narrow() ? false : "zoom", // On a phone, a drag scrolls the page.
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
