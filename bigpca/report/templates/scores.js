function scoresChart(scores) {
  const { colouring, bins } = scores;
  const titles = data.spectrum.titles;
  const columns = scores.columns.map((column) => unpack(column, Float64Array));
  const rows = unpack(scores.rows, Float64Array);
  const codes = unpack(colouring.codes, Uint8Array);
  const values = colouring.values && unpack(colouring.values, Float64Array);
  const everyone = range(scores.drawn);
  const nameOf = (at) => (scores.names ? literal(scores.names[at]) : `row ${rows[at]}`);
  const groups = colouring.groups.length ? namedGroups() : values ? numberGroups() : [plainGroup()];

  function plainGroup() {
    return { members: everyone, marker: { color: BLUE }, showlegend: false, about: () => "" };
  }

  function namedGroups() {
    return colouring.groups.map((group) => ({
      members: everyone.filter((at) => codes[at] === group.code),
      marker: { color: group.colour, symbol: group.shape },
      name: `${literal(group.name)} (${group.size.toLocaleString("en")})`,
      legendrank: group.code + 1,
      about: () => `<br>${literal(colouring.title)}: ${literal(group.name)}`,
    }));
  }

  function numberGroups() {
    const members = everyone.filter((at) => Number.isFinite(values[at]));
    const marker = {
      color: members.map((at) => values[at]),
      colorscale: colouring.ramp.map((colour, at) => [at / (colouring.ramp.length - 1), colour]),
      cmin: colouring.span[0],
      cmax: colouring.span[1],
      colorbar: { title: { text: literal(colouring.title), side: "right" }, thickness: 14, len: 0.75, outlinewidth: 0 },
    };
    const about = (at) => `<br>${literal(colouring.title)}: ${Number(values[at].toPrecision(7))}`;
    const rest = everyone.filter((at) => !Number.isFinite(values[at]));
    const unknown = { members: rest, marker: { color: GREY }, name: "no value", about: () => "" };
    return [...(rest.length ? [unknown] : []), { members, marker, showlegend: false, about }];
  }

  // A trace for each group, on the components `pcs`, of one in `layers` of its samples. Only the `first` has a key.
  function points(pcs, crowd, first = true, layer = 0, layers = 1) {
    const size = Math.min(9, Math.max(3, 38 / crowd ** 0.25));
    const fast = webgl && crowd > 4000;
    const apart = new Set(pcs.flatMap((x) => pcs.flatMap((y) => scores.apart[`${x},${y}`] ?? [])));
    const sizeOf = (member) => (apart.has(member) ? Math.max(size, 5.5) : size) * (pcs.length === 3 ? 0.45 : 1);
    const parts = groups.map((group) => ({ ...group, members: group.members.filter((_, at) => at % layers === layer) }));
    return parts.map(({ members, marker, about, showlegend, ...group }, number) => ({
      type: pcs.length === 3 ? "scatter3d" : fast ? "scattergl" : "scatter",
      mode: "markers",
      ...Object.fromEntries(pcs.map((pc, at) => ["xyz"[at], members.map((member) => columns[pc][member])])),
      ...(pcs.length === 1 && { y: members.map((member) => rows[member]) }),
      text: members.map((at) => `<b>${nameOf(at)}</b>${about(at)}`),
      hovertemplate: `%{text}${pcs.map((pc, at) => `<br>PC${pc + 1}: %{${"xyz"[at]}:.4~g}`).join("")}<extra></extra>`,
      marker: {
        ...marker,
        size: members.map(sizeOf),
        line: { width: 0 },
        opacity: crowd > 4000 ? 0.65 : 0.85,
        ...(pcs.length === 3 && marker.symbol === "triangle-up" && { symbol: "cross" }),
        showscale: first && Boolean(marker.colorbar),
      },
      legendgroup: String(number),
      showlegend: first && showlegend !== false,
      ...group,
    }));
  }

  function density(x, y) {
    const text = scores.shades[x < y ? `${x},${y}` : `${y},${x}`];
    if (!text || x === y) return [];
    const shades = unpack(text, Uint8Array);
    const z = range(bins).map((j) => range(bins).map((i) => shades[x < y ? i * bins + j : j * bins + i] || null));
    const [dx, dy] = [x, y].map((pc) => (scores.high[pc] - scores.low[pc]) / bins);
    const place = { x0: scores.low[x] + dx / 2, dx, y0: scores.low[y] + dy / 2, dy };
    const colorscale = [[0, "#e6e9ed"], [1, "#7c8794"]];
    return [{ type: "heatmap", z, ...place, zmin: 1, zmax: 255, colorscale, showscale: false, hoverinfo: "skip" }];
  }

  // The biplot's arrows, and an unseen trace that makes the axes reach past their names.
  function arrows(x, y, width, height) {
    const { names, tips: stored } = scores.arrows[x < y ? `${x},${y}` : `${y},${x}`];
    const reach = [x, y].map((pc) => Math.max(-scores.low[pc], scores.high[pc]));
    const ordered = stored.map((tip) => (x < y ? tip : [tip[1], tip[0]]));
    const longest = Math.max(...ordered.flatMap((tip) => tip.map((part, at) => Math.abs(part / reach[at]))));
    const tips = ordered.map((tip) => tip.map((part) => (0.85 * part) / (longest || 1)));
    const taken = [];
    const annotations = tips.flatMap(([tipX, tipY], at) => {
      const [left, up] = [(tipX / reach[0]) * (width / 2), (tipY / reach[1]) * (height / 2)];
      const half = 4 * names[at].length + 4;
      const length = Math.hypot(left, up) || 1;
      const label = { x: left + (left / length) * half, y: up + (up / length) * 12, half };
      const overlaps = (other) => Math.abs(other.x - label.x) < other.half + half && Math.abs(other.y - label.y) < 19;
      while (taken.some(overlaps)) label.y += up < 0 ? -5 : 5;
      taken.push(label);
      const tip = { x: tipX, y: tipY, arrowcolor: INK, arrowwidth: 1.2 };
      const name = { text: literal(names[at]), ax: label.x - left, ay: up - label.y, bgcolor: "#ffffffc0" };
      return [
        { ...tip, text: "", ax: 0, ay: 0, axref: "x", ayref: "y", arrowhead: 2 },
        { ...tip, ...name, arrowhead: 0, arrowwidth: 0.6, arrowcolor: "#8a949e", borderpad: 0 },
      ];
    });
    const room = { x: tips.map((tip) => 1.15 * tip[0]), y: tips.map((tip) => 1.15 * tip[1]) };
    return { annotations, trace: { ...room, mode: "markers", opacity: 0, hoverinfo: "skip", showlegend: false } };
  }

  // One of `across` panels side by side. Groups take turns, so that one does not bury another in the same place.
  function panel(x, y, across, first) {
    const layers = colouring.groups.length ? Math.min(5, Math.ceil(130 / (groups.length * across ** 2))) : 1;
    const layer = (at) => points([x, y], scores.drawn * across ** 2, first && at === 0, at, layers);
    return [...density(x, y), ...range(layers).flatMap(layer)];
  }

  function plane(x, y, height) {
    if (columns.length === 1) return [points([0], scores.drawn), { xaxis: axis(titles[0]), yaxis: axis("Row") }];
    const traces = panel(x, y, 1, true);
    const layout = { xaxis: axis(titles[x]), yaxis: axis(titles[y]) };
    if (byId("arrows").checked && x !== y) {
      const { annotations, trace } = arrows(x, y, 0.7 * byId("scores-chart").clientWidth, 0.75 * height);
      traces.push(trace);
      layout.annotations = annotations;
    }
    return [traces, layout];
  }

  function space(pcs) {
    const scene = Object.fromEntries(pcs.map((pc, at) => [`${"xyz"[at]}axis`, { title: { text: titles[pc] }, nticks: 5 }]));
    const eye = narrow() ? 1.8 : 1.45;
    const camera = { eye: { x: eye, y: eye, z: 0.7 }, center: { x: 0, y: 0, z: -0.15 } };
    return [points(pcs, scores.drawn), { scene: { ...scene, aspectmode: "cube", dragmode: "turntable", camera } }];
  }

  function pairs() {
    const side = Math.min(narrow() ? 3 : 4, columns.length) - 1;
    const [traces, layout] = [[], {}];
    const suffix = (at) => (at ? at + 1 : "");
    const domain = (at) => [at / side + 0.015, (at + 1) / side - 0.015];
    for (const at of range(side)) {
      layout[`xaxis${suffix(at)}`] = axis(titles[at], { domain: domain(at), anchor: `y${suffix(side - 1)}`, nticks: 5 });
      layout[`yaxis${suffix(at)}`] = axis(titles[at + 1], { domain: domain(side - 1 - at), anchor: "x", nticks: 5 });
      for (const x of range(at + 1)) {
        const axes = { xaxis: `x${suffix(x)}`, yaxis: `y${suffix(at)}` };
        traces.push(...panel(x, at + 1, side, at === 0).map((trace) => ({ ...trace, ...axes })));
      }
    }
    return [traces, layout];
  }

  function chart() {
    const view = byId("view").value;
    const [x, y, z] = ["pc-x", "pc-y", "pc-z"].map((id) => Number(byId(id).value));
    byId("pc-x-label").hidden = byId("pc-y-label").hidden = view === "pairs";
    byId("pc-z-label").hidden = view !== "space";
    byId("space-caption").hidden = view !== "space";
    byId("plane-caption").hidden = view === "space" || narrow();
    byId("arrows-label").hidden = view !== "plane";
    byId("arrows-caption").hidden = view !== "plane" || !byId("arrows").checked;
    const height = narrow() ? 400 : Math.max(view === "pairs" ? 680 : 560, 100 + 20 * groups.length);
    const [traces, layout] = view === "plane" ? plane(x, y, height) : view === "space" ? space([x, y, z]) : pairs();
    const beneath = { orientation: "h", yref: "container", y: 0, yanchor: "bottom", x: 0, maxheight: 0.7 };
    const legend = {
      title: { text: values ? "" : literal(colouring.title), side: "top" },
      itemsizing: "constant",
      tracegroupgap: 0,
      ...((narrow() || values) && beneath),
    };
    const longest = Math.max(0, ...colouring.groups.map((group) => group.name.length));
    const key = narrow() ? Math.ceil(colouring.groups.length / (longest > 10 ? 1 : 2)) * 19 : 0;
    draw("scores-chart", traces, { ...layout, height: height + key, legend, showlegend: Boolean(colouring.title) });
  }

  byId("view").querySelector("[value=space]").disabled = !webgl;
  keepDrawn(chart, ["view", "pc-x", "pc-y", "pc-z", "arrows"]);
}

if (data.scores) scoresChart(data.scores);
