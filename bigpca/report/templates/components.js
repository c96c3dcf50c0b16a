// The charts of the components: their variance and their loadings.

const MOST_MARKERS = 60;

function verticalLine(x, name, dash) {
  const line = { color: INK, width: 1.2, dash };
  return { type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, name, showlegend: true, line };
}

// Draws the scree and the reconstruction error.
function varianceCharts() {
  const { shares, unexplained, elbow, kFor95Percent, ownScale } = data.spectrum;
  const numbers = range(shares.length, 1);
  const mode = shares.length <= MOST_MARKERS ? "lines+markers" : "lines";
  const percent = { tickformat: ".3~%", rangemode: "tozero", fixedrange: true };
  const wholeNumbers = { zeroline: false, showgrid: false, fixedrange: true };
  if (shares.length <= 12) wholeNumbers.dtick = 1;
  const hovertemplate = "PC%{x}: %{y:.2%}<extra></extra>";
  const marks = [verticalLine(elbow, "Elbow", "dot")];
  if (kFor95Percent) marks.push(verticalLine(kFor95Percent, "95%", "dash"));
  const bars = { type: "bar", x: numbers, y: shares, name: "Each", marker: { color: BLUE }, hovertemplate };
  const totals = {
    x: numbers,
    y: unexplained.slice(1).map((share) => 1 - share),
    yaxis: ownScale ? "y2" : "y",
    name: "Cumulative",
    mode,
    line: { color: VERMILION },
    hovertemplate: `up to ${hovertemplate}`,
  };
  const right = { ...percent, overlaying: "y", side: "right", showgrid: false, tickmode: "auto", color: VERMILION };
  draw("scree-chart", [bars, totals], {
    height: 340,
    showlegend: true,
    legend: { orientation: "h", x: 0, yref: "container", y: 0, yanchor: "bottom", font: { size: 12 } },
    bargap: shares.length <= MOST_MARKERS ? 0.2 : 0,
    xaxis: axis("Component", wholeNumbers),
    yaxis: axis("Share of the variance", percent),
    ...(ownScale && { yaxis2: axis("Cumulative", right) }),
    shapes: marks,
  });
  const errors = { y: unexplained, mode, line: { color: BLUE }, hovertemplate: "k = %{x}: %{y:.2%}<extra></extra>" };
  draw("error-chart", [errors], {
    height: 340,
    xaxis: axis("Components kept, k", wholeNumbers),
    yaxis: axis("Share left unexplained", { ...percent, range: [0, 1.04] }),
  });
}

// Draws a component's largest loadings as named bars.
function largestLoadings({ names, values }, title) {
  const rows = range(Math.min(data.loadings.bars, values.length));
  const text = rows.map((row) => literal(names[row]));
  const bars = {
    type: "bar",
    orientation: "h",
    x: rows.map((row) => values[row]),
    y: rows,
    hovertext: text,
    hovertemplate: "%{hovertext}: %{x:.4~g}<extra></extra>",
    marker: { color: rows.map((row) => (values[row] > 0 ? VERMILION : BLUE)) },
  };
  const named = { tickvals: rows, ticktext: text, autorange: "reversed", ticklabelstandoff: 6 };
  draw("bars-chart", [bars], {
    height: 90 + 22 * rows.length,
    xaxis: axis(`Loading on ${title}`, { fixedrange: true }),
    yaxis: axis("", { ...named, showgrid: false, zeroline: false, showline: false, fixedrange: true }),
  });
}

// Draws a component's loadings along the chromosomes. Only the largest have a hover label.
function alongGenome(component, title) {
  const { chromosomeColours, ticks } = data.loadings;
  const [tickvals, ticktext] = isNarrow() ? ticks.narrow : ticks.wide;
  const colours = (parities) => Array.from(parities, (parity) => chromosomeColours[parity]);
  const all = {
    type: hasWebgl ? "scattergl" : "scatter",
    mode: "markers",
    x: unpack(component.x, Float32Array),
    y: unpack(component.y, Float32Array),
    marker: { size: 3.5, color: colours(unpack(component.parity, Uint8Array)) },
    hoverinfo: "skip",
  };
  const named = {
    mode: "markers",
    x: component.topX,
    y: component.values,
    text: component.names.map((name, i) => `<b>${literal(name)}</b><br>${literal(component.topLoci[i])}`),
    marker: { size: 3.5, color: colours(component.topParity) },
    hovertemplate: "%{text}<br>%{y:.4~g}<extra></extra>",
  };
  const chromosomes = { tickvals, ticktext: ticktext.map(literal), tickangle: 0, range: [-0.01, 1.01] };
  draw("map-chart", [all, named], {
    height: 300,
    xaxis: axis("Chromosome", { ...chromosomes, showgrid: false, zeroline: false }),
    yaxis: axis(`Loading on ${title}`),
  });
}

// Draws a component's loadings in the shape of a sample.
function asImage({ pixels, width, values }, title) {
  const flat = unpack(pixels, Float32Array);
  const z = range(flat.length / width).map((row) => Array.from(flat.subarray(row * width, (row + 1) * width)));
  const image = {
    type: "heatmap",
    z,
    zmin: -Math.abs(values[0]),
    zmax: Math.abs(values[0]),
    colorscale: [[0, "#053061"], [0.25, "#6bacd1"], [0.5, "#f7f7f7"], [0.75, "#e58368"], [1, "#67001f"]],
    colorbar: { title: { text: `Loading on ${title}`, side: "right" }, thickness: 14, outlinewidth: 0 },
    hoverongaps: false,
    hovertemplate: "%{z:.4~g}<extra></extra>",
  };
  const availableWidth = byId("map-chart").clientWidth - 110;
  const height = Math.min(400, (availableWidth * z.length) / width);
  const bare = { visible: false, constrain: "domain" };
  draw("map-chart", [image], {
    width: 110 + Math.max(120, (height * width) / z.length),
    height: Math.max(height, 160) + 40,
    plot_bgcolor: "#bfbfbf",
    xaxis: bare,
    yaxis: { ...bare, scaleanchor: "x", autorange: "reversed" },
  });
}

function loadingsCharts() {
  const pc = Number(byId("pc-loadings").value);
  const component = data.loadings.components[pc];
  const title = `PC${pc + 1}`;
  if (data.loadings.kind === "genome") alongGenome(component, title);
  if (data.loadings.kind === "image") asImage(component, title);
  largestLoadings(component, title);
}

keepDrawn(varianceCharts);
keepDrawn(loadingsCharts, ["pc-loadings"]);
