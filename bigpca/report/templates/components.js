function varianceCharts() {
  const { shares, unexplained, elbow, reached, ownScale } = data.spectrum;
  const numbers = range(shares.length, 1);
  const mode = shares.length <= 60 ? "lines+markers" : "lines";
  const percent = { tickformat: ".3~%", rangemode: "tozero", fixedrange: true };
  const counting = { zeroline: false, showgrid: false, fixedrange: true, ...(shares.length <= 12 && { dtick: 1 }) };
  const hovertemplate = "PC%{x}: %{y:.2%}<extra></extra>";
  const upright = (k, name, dash) => ({
    type: "line", x0: k, x1: k, yref: "paper", y0: 0, y1: 1, name, showlegend: true, line: { color: INK, width: 1.2, dash },
  });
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
    bargap: shares.length <= 60 ? 0.2 : 0,
    xaxis: axis("Component", counting),
    yaxis: axis("Share of the variance", percent),
    ...(ownScale && { yaxis2: axis("Cumulative", right) }),
    shapes: [upright(elbow, "Elbow", "dot"), ...(reached ? [upright(reached, "95%", "dash")] : [])],
  });
  const errors = { y: unexplained, mode, line: { color: BLUE }, hovertemplate: "k = %{x}: %{y:.2%}<extra></extra>" };
  draw("error-chart", [errors], {
    height: 340,
    xaxis: axis("Components kept, k", counting),
    yaxis: axis("Share left unexplained", { ...percent, range: [0, 1.04] }),
  });
}

function largestLoadings({ names, values }, title) {
  const places = range(Math.min(data.loadings.bars, values.length));
  const text = places.map((at) => literal(names[at]));
  const bars = {
    type: "bar",
    orientation: "h",
    x: places.map((at) => values[at]),
    y: places,
    hovertext: text,
    hovertemplate: "%{hovertext}: %{x:.4~g}<extra></extra>",
    marker: { color: places.map((at) => (values[at] > 0 ? VERMILION : BLUE)) },
  };
  const named = { tickvals: places, ticktext: text, autorange: "reversed", ticklabelstandoff: 6 };
  draw("bars-chart", [bars], {
    height: 90 + 22 * places.length,
    xaxis: axis(`Loading on ${title}`, { fixedrange: true }),
    yaxis: axis("", { ...named, showgrid: false, zeroline: false, showline: false, fixedrange: true }),
  });
}

function alongGenome(component, title) {
  const { alternating, ticks } = data.loadings;
  const [tickvals, ticktext] = narrow() ? ticks.narrow : ticks.wide;
  const colours = (odd) => Array.from(odd, (which) => alternating[which]);
  const all = {
    type: webgl ? "scattergl" : "scatter",
    mode: "markers",
    x: unpack(component.x, Float32Array),
    y: unpack(component.y, Float32Array),
    marker: { size: 3.5, color: colours(unpack(component.odd, Uint8Array)) },
    hoverinfo: "skip",
  };
  const named = {
    mode: "markers",
    x: component.places,
    y: component.values,
    text: component.names.map((name, at) => `<b>${literal(name)}</b><br>${literal(component.where[at])}`),
    marker: { size: 3.5, color: colours(component.topOdd) },
    hovertemplate: "%{text}<br>%{y:.4~g}<extra></extra>",
  };
  const chromosomes = { tickvals, ticktext: ticktext.map(literal), tickangle: 0, range: [-0.01, 1.01] };
  draw("map-chart", [all, named], {
    height: 300,
    xaxis: axis("Chromosome", { ...chromosomes, showgrid: false, zeroline: false }),
    yaxis: axis(`Loading on ${title}`),
  });
}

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
  const room = byId("map-chart").clientWidth - 110;
  const height = Math.min(400, (room * z.length) / width);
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
  const map = { genome: alongGenome, image: asImage }[data.loadings.kind];
  for (const chart of [map, largestLoadings]) chart?.(data.loadings.components[pc], `PC${pc + 1}`);
}

keepDrawn(varianceCharts);
keepDrawn(loadingsCharts, ["pc-loadings"]);
