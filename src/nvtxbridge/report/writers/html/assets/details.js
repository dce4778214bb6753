// The panel that shows everything about one name.
{
  function drawFigures({ place }) {
    const list = element("dl", panel);
    for (const { title, values, format } of figures) {
      if (!format(values[place])) continue;
      const pair = element("div", list);
      element("dt", pair, title);
      element("dd", pair, format(values[place]));
    }
  }

  function drawSites({ sites }) {
    const parent = panelPart("Source lines");
    drawSome(parent, sites, (some) => {
      for (const site of some) {
        const { file, line, within, count, ns } = site;
        const heading = element("p", parent);
        drawLineLink(heading, file, line);
        element("span", heading, ` ${counted(count, "call")}, ${duration(ns)} of ${gpuTime ? "GPU" : "host"} time`, "muted");
        if (within) drawLong(element("span", heading, ", in ", "muted"), within);
        drawExcerpt(parent, file, line, 1);
      }
    });
  }

  // Each item has a function that fills its first cell, its time, and perhaps its count.
  function drawCosts(title, items) {
    const parent = panelPart(title);
    const headings = ["", ...(items[0].count === undefined ? [] : ["Count"]), mainTitle];
    const cells = ({ first, ns, count }) => [first, ns / items[0].ns, ...(count === undefined ? [] : [numeral(count)]), duration(ns)];
    drawSome(parent, items, (some) => drawList(parent, headings, some.map(cells)));
  }

  const withRemark = (text, remark) => (cell) => {
    element("code", cell, text);
    if (remark) drawLong(element("p", cell, "", "muted"), remark);
  };

  function drawLaunches({ stacks, instances, gpu_kernels: kernels }) {
    const command = (options) => `nvtxbridge ncu ${options} -- PROGRAM`;
    if (instances) drawCosts("Instances", instances.map(([name, count, ns, options]) => ({ first: withRemark(shortened(name), command(options)), count, ns })));
    if (stacks) drawCosts("Called from", stacks.map(([lines, facts, ns]) => ({ first: withRemark(lines.map((line) => shortened(line)).join(" \u203a "), facts), ns })));
    if (kernels) drawCosts("GPU kernels", kernels.map(([name, , count, ns]) => ({ first: name, count, ns })));
  }

  const clockOf = (some) => (some.some((node) => node.gpu) ? "gpu" : "host");

  function drawNodes(title, all, drawFirst) {
    const clock = clockOf(all);
    const parent = panelPart(title);
    const sorted = [...all].sort((a, b) => b[clock] - a[clock]);
    const counts = all.some((node) => node.runs > node.count) ? { Count: "count", "GPU runs": "runs" } : { Count: "count" };
    const cells = (node) => [
      (cell) => drawFirst(cell, node),
      node[clock] / sorted[0][clock],
      ...Object.values(counts).map((figure) => numeral(node[figure])),
      duration(node[clock]),
    ];
    drawSome(parent, sorted, (some) => drawList(parent, ["", ...Object.keys(counts), clockTitles[clock]], some.map(cells)));
  }

  function drawCaller(cell, node) {
    const chain = [];
    for (let above = node.parent; above.entry; above = above.parent) chain.unshift(shortened(above.entry.shown, 60));
    const text = chain.join(" \u203a ") || "(the top level)";
    if (node.gpu || node.host) button(cell, text, () => announce("zoom", node), "name").title = "Show it in the flame graph";
    else element("code", cell, text);
  }

  // What runs inside a deeper call of the same name is in that call's time already.
  function innerRanges(entry) {
    const sums = new Map();
    const isNested = ({ parent }) => parent.entry && (parent.entry === entry || isNested(parent));
    for (const child of entry.nodes.filter((node) => !isNested(node)).flatMap((node) => node.children)) {
      const total = sums.get(child.entry) ?? { entry: child.entry, count: 0, runs: 0, host: 0, gpu: 0 };
      for (const figure of ["count", "runs", "host", "gpu"]) total[figure] += child[figure];
      sums.set(child.entry, total);
    }
    return [...sums.values()];
  }

  function drawKernelLines({ inside }) {
    const parent = panelPart("Lines inside the kernel");
    const cells = ([where, text, instructions, stalls, reason]) => [
      (cell) => {
        element("code", cell, text);
        element("p", cell, reason ? `${where}, mostly waits for ${reason}` : where, "muted");
      },
      stalls,
      ...[instructions, stalls].map(orBlank(percent)),
    ];
    drawSome(parent, inside, (some) => drawList(parent, ["", "Instructions", "Stalls"], some.map(cells)));
  }

  function drawRegions({ regions }) {
    const columns = [["Count", numeral], ["Cycles", numeral], ["Share", percent], ["Instructions", percent], ["Stalls", percent]]
      .map(([title, format], index) => ({ title, format: orBlank(format), index }))
      .filter(({ index }) => regions.some((region) => region[2 + index] !== null));
    const rows = regions.map(([depth, name, ...values]) => [
      "\u00a0\u00a0".repeat(depth) + name,
      values[2] ?? values[3],
      ...columns.map(({ format, index }) => format(values[index])),
    ]);
    drawList(panelPart("Regions inside the kernel"), ["", ...columns.map(({ title }) => title)], rows);
  }

  function drawSpread(parent, clock, { steps, first, counts }) {
    const edge = (index) => duration(2 ** ((first + index) / steps));
    const ticks = [...counts.keys()].filter((index) => index % Math.ceil(counts.length / 4) === 0);
    drawChart(parent, {
      title: clock === "gpu" ? "Runs by their GPU kernels' time" : "Calls by their host time",
      values: counts,
      format: (count) => numeral(Math.round(count)),
      describe: (index) => `About ${duration(2 ** ((first + index + 0.5) / steps))}: ${counted(counts[index], clock === "gpu" ? "run" : "call")}`,
      ticks: ticks.filter((index) => index < 0.85 * counts.length).map((index) => [index / counts.length, edge(index)]),
      colour: clock === "gpu" ? "kernel" : "region",
    });
  }

  function drawCourse(parent, clock, cells, isCopying) {
    const bins = Array.from({ length: data.over_time.bins }, () => [0, 0, 0]);
    for (const [index, ...cell] of cells) bins[index] = cell;
    drawOverTime(parent, {
      title: clock === "gpu" ? `Mean time of a run's GPU ${isCopying ? "copies" : "kernels"}` : "Mean host time of a call",
      values: bins.map(([, mean]) => mean),
      format: duration,
      describe(index) {
        const [count, mean, longest] = bins[index];
        return count === 1 ? `one, of ${duration(mean)}` : `${numeral(count)}, mean ${duration(mean)}, longest ${duration(longest)}`;
      },
      colour: clock !== "gpu" ? "region" : isCopying ? "copy" : "kernel",
    });
  }

  function drawCharts(title, byClock, draw) {
    const clocks = Object.keys(clockTitles).filter(byClock);
    const parent = clocks.length && panelPart(title);
    clocks.forEach((clock) => draw(parent, clock, byClock(clock)));
  }

  function draw(entry) {
    element("p", panel, entry.kind === entry.family || entry.family === "none" ? entry.kind : `${entry.family} (${entry.kind})`, "muted");
    for (const { place, code, text } of data.findings) if (place === entry.place) element("p", panel, `${code}: ${text}`);
    if (entry.hasFigures) drawFigures(entry);
    else if (!entry.regions) element("p", panel, "It never ended, or began before what is counted, so it has no time of its own.");
    if (lacksNccl(entry)) element("p", panel, ON_NCCL, "muted unlike");
    if (entry.limit) element("p", panel, entry.limit);
    if (entry.sites.length) drawSites(entry);
    drawLaunches(entry);
    if (entry.inside) drawKernelLines(entry);
    if (entry.regions) drawRegions(entry);
    if (entry.nodes.length) drawNodes("Callers", entry.nodes, drawCaller);
    const inner = innerRanges(entry);
    if (inner.length) drawNodes("Inside it", inner, (cell, node) => nameButton(cell, node.entry));
    drawCharts("Distribution", (clock) => entry.spread?.[clock], drawSpread);
    const course = (clock) => data.over_time.durations[clock][entry.place];
    const ifSeveral = (clock) => sum(course(clock)?.map(([, count]) => count) ?? []) > 1 && course(clock);
    drawCharts("Over the run", ifSeveral, (...chart) => drawCourse(...chart, copying.has(entry.place)));
    if (entry.place >= data.charted) element("p", panel, `Only the ${numeral(data.charted)} costliest names have charts.`, "muted");
    if (entry.ranks) drawRanks(panelPart("Ranks"), entry.ranks);
    drawCopyable(panelPart("Full name"), "Full name", entry.full);
    if (!entry.ncu) return;
    const study = "Study it with Nsight Compute";
    drawCopyable(panelPart(study), study, `nvtxbridge ncu ${entry.ncu} -- PROGRAM`);
    const caveat = entry.ncu.startsWith("--kernel-name") ? " This also selects other kernels with that word in their symbol." : "";
    element("p", panel, `Put your program and its arguments in place of PROGRAM.${caveat}`, "muted");
  }

  listen("choose", (entry) => entry && showPanel(entry.shown, () => draw(entry)));
}
