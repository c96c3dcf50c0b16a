// The chart of the samples' scores, in 2-D, in 3-D or as pairs. Components are counted from 0, and a "point" is an
// index into the samples that are drawn.

function scoresChart(scores) {
  const MOST_SVG_POINTS = 4000;
  const { colouring, bins } = scores;
  const titles = data.spectrum.titles;
  const columns = scores.columns.map((column) => unpack(column, Float64Array));
  const rows = unpack(scores.rows, Float64Array);
  const codes = unpack(colouring.codes, Uint8Array);
  const values = colouring.values && unpack(colouring.values, Float64Array);
  const allPoints = range(scores.drawn);
  const nameOf = (point) => (scores.names ? literal(scores.names[point]) : `row ${rows[point]}`);
  const pairKey = (x, y) => (x < y ? `${x},${y}` : `${y},${x}`);
  const groups = makeGroups();

  // Returns the sets of points that share a marker. `describe` gives a point's extra line in its hover label, and a
  // group with a `legend` is listed there.
  function makeGroups() {
    if (colouring.groups.length) return colouring.groups.map(namedGroup);
    if (values) return groupsByNumber();
    return [{ points: allPoints, marker: { color: BLUE }, describe: () => "" }];
  }

  function namedGroup({ code, name, size, colour, shape }) {
    return {
      points: allPoints.filter((point) => codes[point] === code),
      marker: { color: colour, symbol: shape },
      legend: { name: `${literal(name)} (${size.toLocaleString("en")})`, legendrank: code + 1 },
      describe: () => `<br>${literal(colouring.title)}: ${literal(name)}`,
    };
  }

  // Returns a group on the colour ramp, after a grey one for any points without a number.
  function groupsByNumber() {
    const { ramp, span, title } = colouring;
    const known = allPoints.filter((point) => Number.isFinite(values[point]));
    const unknown = allPoints.filter((point) => !Number.isFinite(values[point]));
    const onRamp = {
      points: known,
      marker: {
        color: known.map((point) => values[point]),
        colorscale: ramp.map((colour, stop) => [stop / (ramp.length - 1), colour]),
        cmin: span[0],
        cmax: span[1],
        colorbar: { title: { text: literal(title), side: "right" }, thickness: 14, len: 0.75, outlinewidth: 0 },
      },
      describe: (point) => `<br>${literal(title)}: ${Number(values[point].toPrecision(7))}`,
    };
    if (!unknown.length) return [onRamp];
    return [{ points: unknown, marker: { color: GREY }, legend: { name: "no value" }, describe: () => "" }, onRamp];
  }

  // Returns a trace for each group on the components `pcs`, with markers that suit a panel of `crowd` points. It holds
  // every `layers`-th point from `layer` on. Only traces `withKey` appear in the legend or have a colour bar.
  function pointTraces(pcs, crowd, withKey = true, layer = 0, layers = 1) {
    const in3d = pcs.length === 3;
    const crowded = crowd > MOST_SVG_POINTS;
    const outliers = new Set(pcs.flatMap((x) => pcs.flatMap((y) => scores.outliers[`${x},${y}`] ?? [])));
    const size = Math.min(9, Math.max(3, 38 / crowd ** 0.25));
    const sizeOf = (point) => (outliers.has(point) ? Math.max(size, 5.5) : size) * (in3d ? 0.45 : 1);
    const hoverLines = pcs.map((pc, i) => `<br>PC${pc + 1}: %{${"xyz"[i]}:.4~g}`);
    let type = hasWebgl && crowded ? "scattergl" : "scatter";
    if (in3d) type = "scatter3d";

    return groups.map((group, number) => {
      const points = group.points.filter((_, i) => i % layers === layer);
      const trace = {
        type,
        mode: "markers",
        text: points.map((point) => `<b>${nameOf(point)}</b>${group.describe(point)}`),
        hovertemplate: `%{text}${hoverLines.join("")}<extra></extra>`,
        marker: {
          ...group.marker,
          size: points.map(sizeOf),
          line: { width: 0 },
          opacity: crowded ? 0.65 : 0.85,
          showscale: withKey && Boolean(group.marker.colorbar),
        },
        legendgroup: String(number),
        showlegend: withKey && Boolean(group.legend),
        ...group.legend,
      };
      for (const [i, pc] of pcs.entries()) trace["xyz"[i]] = points.map((point) => columns[pc][point]);
      if (pcs.length === 1) trace.y = points.map((point) => rows[point]);
      if (in3d && trace.marker.symbol === "triangle-up") trace.marker.symbol = "cross"; // 3-D has no triangles.
      return trace;
    });
  }

  // Returns a heatmap of all samples on the components x and y, in a list that is empty if each is a point.
  function densityTraces(x, y) {
    const packed = scores.densities[pairKey(x, y)];
    if (!packed || x === y) return [];
    const levels = unpack(packed, Uint8Array);
    const levelAt = (i, j) => levels[x < y ? i * bins + j : j * bins + i] || null;
    const [dx, dy] = [x, y].map((pc) => (scores.high[pc] - scores.low[pc]) / bins);
    const heatmap = {
      type: "heatmap",
      z: range(bins).map((j) => range(bins).map((i) => levelAt(i, j))),
      x0: scores.low[x] + dx / 2,
      dx,
      y0: scores.low[y] + dy / 2,
      dy,
      zmin: 1,
      zmax: 255,
      colorscale: [[0, "#e6e9ed"], [1, "#7c8794"]],
      showscale: false,
      hoverinfo: "skip",
    };
    return [heatmap];
  }

  // Returns the traces of one of `across` panels side by side. Groups are drawn in turns, so that one does not bury
  // another that lies in the same place.
  function panelTraces(x, y, across, withKey) {
    const layers = colouring.groups.length ? Math.min(5, Math.ceil(130 / (groups.length * across ** 2))) : 1;
    const crowd = scores.drawn * across ** 2;
    const points = range(layers).flatMap((layer) => pointTraces([x, y], crowd, withKey && layer === 0, layer, layers));
    return [...densityTraces(x, y), ...points];
  }

  // Returns a biplot's arrows as annotations, for a plot of about `width` × `height` pixels, and an invisible trace
  // that makes the axes reach past their names.
  function biplotArrows(x, y, width, height) {
    const { names, tips: stored } = scores.arrows[pairKey(x, y)];
    const reach = [x, y].map((pc) => Math.max(-scores.low[pc], scores.high[pc]));
    const unscaled = stored.map((tip) => (x < y ? tip : [tip[1], tip[0]]));
    const longest = Math.max(...unscaled.flatMap((tip) => tip.map((part, i) => Math.abs(part / reach[i]))));
    const tips = unscaled.map((tip) => tip.map((part) => (0.85 * part) / (longest || 1)));

    const placed = []; // The centre and half width of each name so far, in pixels from the origin.
    const annotations = tips.flatMap(([tipX, tipY], i) => {
      const right = (tipX / reach[0]) * (width / 2);
      const up = (tipY / reach[1]) * (height / 2);
      const length = Math.hypot(right, up) || 1;
      const half = 4 * names[i].length + 4;
      const label = { x: right + (right / length) * half, y: up + (up / length) * 12, half };
      const overlaps = (other) => Math.abs(other.x - label.x) < other.half + half && Math.abs(other.y - label.y) < 19;
      while (placed.some(overlaps)) label.y += up < 0 ? -5 : 5;
      placed.push(label);
      const arrow = { text: "", ax: 0, ay: 0, axref: "x", ayref: "y", arrowhead: 2, arrowcolor: INK, arrowwidth: 1.2 };
      const name = { text: literal(names[i]), ax: label.x - right, ay: up - label.y, bgcolor: "#ffffffc0", borderpad: 0 };
      const leader = { arrowhead: 0, arrowwidth: 0.6, arrowcolor: "#8a949e" };
      return [{ x: tipX, y: tipY, ...arrow }, { x: tipX, y: tipY, ...name, ...leader }];
    });
    const margins = { x: tips.map((tip) => 1.15 * tip[0]), y: tips.map((tip) => 1.15 * tip[1]) };
    return { annotations, trace: { ...margins, mode: "markers", opacity: 0, hoverinfo: "skip", showlegend: false } };
  }

  // Each view returns its traces and its layout.

  function view2d(x, y, height) {
    if (columns.length === 1) {
      return { traces: pointTraces([0], scores.drawn), layout: { xaxis: axis(titles[0]), yaxis: axis("Row") } };
    }
    const traces = panelTraces(x, y, 1, true);
    const layout = { xaxis: axis(titles[x]), yaxis: axis(titles[y]) };
    if (byId("arrows").checked && x !== y) {
      const { annotations, trace } = biplotArrows(x, y, 0.7 * byId("scores-chart").clientWidth, 0.75 * height);
      traces.push(trace);
      layout.annotations = annotations;
    }
    return { traces, layout };
  }

  function view3d(pcs) {
    const distance = isNarrow() ? 1.8 : 1.45;
    const camera = { eye: { x: distance, y: distance, z: 0.7 }, center: { x: 0, y: 0, z: -0.15 } };
    const scene = { aspectmode: "cube", dragmode: "turntable", camera };
    for (const [i, pc] of pcs.entries()) scene[`${"xyz"[i]}axis`] = { title: { text: titles[pc] }, nticks: 5 };
    return { traces: pointTraces(pcs, scores.drawn), layout: { scene } };
  }

  function viewOfPairs() {
    const side = Math.min(isNarrow() ? 3 : 4, columns.length) - 1;
    const suffix = (i) => (i ? i + 1 : ""); // Plotly names its axes x, x2, x3 and so on.
    const domain = (i) => [i / side + 0.015, (i + 1) / side - 0.015];
    const traces = [];
    const layout = {};
    for (const i of range(side)) {
      layout[`xaxis${suffix(i)}`] = axis(titles[i], { domain: domain(i), anchor: `y${suffix(side - 1)}`, nticks: 5 });
      layout[`yaxis${suffix(i)}`] = axis(titles[i + 1], { domain: domain(side - 1 - i), anchor: "x", nticks: 5 });
      for (const column of range(i + 1)) {
        const axes = { xaxis: `x${suffix(column)}`, yaxis: `y${suffix(i)}` };
        traces.push(...panelTraces(column, i + 1, side, i === 0).map((trace) => ({ ...trace, ...axes })));
      }
    }
    return { traces, layout };
  }

  function showControlsOf(view) {
    byId("pc-x-label").hidden = view === "pairs";
    byId("pc-y-label").hidden = view === "pairs";
    byId("pc-z-label").hidden = view !== "3d";
    byId("caption-3d").hidden = view !== "3d";
    byId("caption-2d").hidden = view === "3d" || isNarrow();
    byId("arrows-label").hidden = view !== "2d";
    byId("arrows-caption").hidden = view !== "2d" || !byId("arrows").checked;
  }

  // Returns the legend's layout. It lies beneath the chart on a phone, and where a colour bar stands beside it.
  function legendLayout() {
    const title = { text: values ? "" : literal(colouring.title), side: "top" };
    const legend = { title, itemsizing: "constant", tracegroupgap: 0 };
    if (!isNarrow() && !values) return legend;
    return { ...legend, orientation: "h", yref: "container", y: 0, yanchor: "bottom", x: 0, maxheight: 0.7 };
  }

  // Returns the pixels that a legend of groups takes beneath the chart.
  function legendHeight() {
    if (!isNarrow()) return 0;
    const longestName = Math.max(0, ...colouring.groups.map((group) => group.name.length));
    const perLine = longestName > 10 ? 1 : 2;
    return 19 * Math.ceil(colouring.groups.length / perLine);
  }

  function chart() {
    const view = byId("view").value;
    const [x, y, z] = ["pc-x", "pc-y", "pc-z"].map((id) => Number(byId(id).value));
    showControlsOf(view);
    const height = isNarrow() ? 400 : Math.max(view === "pairs" ? 680 : 560, 100 + 20 * groups.length);
    const views = { "2d": () => view2d(x, y, height), "3d": () => view3d([x, y, z]), pairs: viewOfPairs };
    const { traces, layout } = views[view]();
    const key = { legend: legendLayout(), showlegend: Boolean(colouring.title) };
    draw("scores-chart", traces, { ...layout, ...key, height: height + legendHeight() });
  }

  byId("view").querySelector('[value="3d"]').disabled = !hasWebgl;
  keepDrawn(chart, ["view", "pc-x", "pc-y", "pc-z", "arrows"]);
}

if (data.scores) scoresChart(data.scores);
