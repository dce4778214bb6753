const ON_NCCL = "The flame graph leaves out NCCL's kernels, whose time includes their wait for other ranks.";
const lacksNccl = ({ place, nodes: own }) => gpuTime?.values[place] > sum(own.map((node) => node.gpu));

{
  const ROW_HEIGHT = 24;
  const NARROWEST = 8; // in pixels; narrower boxes are gathered in one
  const GROUPS = 10;
  const flame = byId("flame");
  const clock = () => byId("clock").value;
  for (const [value, title] of Object.entries(clockTitles)) {
    if (root[value]) element("option", byId("clock"), title).value = value;
  }
  for (const family of new Set(names.map((entry) => entry.family))) {
    if (family !== "none") element("span", byId("legend"), family).style.background = colourOf(family);
  }
  byId("flame-section").hidden = !root.host && !root.gpu;

  let zoomed = root;
  let chosen = null;
  let boxes = [];
  let described = null;
  const instructions = byId("hint").textContent;
  // The browser's history has a chain of ever deeper zooms, so that Back always leads out. A reload forgets them.
  let depth = history.state ?? 0;
  const trail = Array(depth + 1).fill(root);
  history.scrollRestoration = "manual";

  // A group stands in its members' row, and they take its place once it is zoomed.
  function group(members, parent) {
    if (members.length === 1) return members[0];
    const made = { members, parent, children: [] };
    for (const figure of ["host", "gpu", "kernels"]) made[figure] = sum(members.map((node) => node[figure]));
    return made;
  }

  function shownBelow(node, pixels) {
    const key = clock();
    const all = (node.members ?? node.children).filter((child) => child[key] > 0).sort((a, b) => b[key] - a[key]);
    const shown = all.filter((child) => pixels * child[key] >= NARROWEST * node[key]);
    // Zooming into one group of all would show nothing new.
    const least = node.members && !shown.length ? node[key] / GROUPS : Infinity;
    let [members, total] = [[], 0];
    for (const child of all.slice(shown.length)) {
      members.push(child);
      total += child[key];
      if (total >= least || child === all.at(-1)) {
        shown.push(group(members, node));
        [members, total] = [[], 0];
      }
    }
    return shown;
  }

  // A search draws the graph at each key, and its boxes stay the same.
  const laidOut = new WeakMap();
  function childrenOf(node, pixels) {
    const view = `${clock()} ${pixels}`;
    if (laidOut.get(node)?.view !== view) laidOut.set(node, { view, shown: shownBelow(node, pixels) });
    return laidOut.get(node).shown;
  }

  function layOut(node, left, width, row, pixels) {
    const box = { node, left, width, row, below: [] };
    boxes.push(box);
    if ((node.members && node !== zoomed) || width * pixels < NARROWEST) return box;
    for (const child of childrenOf(node, width * pixels)) {
      const share = (width * child[clock()]) / node[clock()];
      box.below.push(Object.assign(layOut(child, left, share, row + 1, pixels), { above: box }));
      left += share;
    }
    return box;
  }

  const matchesIn = (node) => (node.members ? node.members.reduce((count, member) => count + member.matches, 0) : node.matches);
  const titleOf = (node) => (node.members ? `${numeral(node.members.length)} others` : (node.entry?.shown ?? "all"));

  function whyUnlikeRow(node) {
    const { entry } = node;
    const inRow = entry?.hasFigures && figureOf(clock() === "gpu" ? "device_ns" : "total_ns")?.values[entry.place];
    if (!inRow || duration(inRow) === duration(node[clock()])) return "";
    const others = entry.nodes.filter((other) => other !== node && other[clock()]);
    const reasons = [];
    if (others.length) reasons.push(`The name also runs in ${counted(others.length, "other place")}; see its callers.`);
    if (others.length && clock() === "gpu" && entry.nodes.some(({ runs, count }) => runs > count)) {
      reasons.push("A graph's replays stand under the ranges in which it was captured.");
    }
    if (clock() === "gpu" && lacksNccl(entry)) reasons.push(ON_NCCL);
    if (sum(entry.nodes.map((each) => each[clock()])) > inRow) {
      reasons.push("A row leaves out a call inside another of that name, and one that never ended or began earlier.");
    }
    return ` Its row has ${duration(inRow)}. ${reasons.join(" ")}`;
  }

  function describe(node) {
    described = node;
    byId("hint").textContent = node?.[clock()] ? hintOn(node) : instructions;
  }

  function hintOn(node) {
    const ns = node[clock()];
    const parts = [`${clockTitles[clock()]} ${duration(ns)}`, `${percent(ns / root[clock()])} of all in this graph`];
    if (clock() === "gpu" && node.kernels < ns) {
      parts.push(`GPU kernels ${duration(node.kernels)}`, `GPU copies ${duration(ns - node.kernels)}`);
    }
    if (node.count) parts.push(counted(node.count, "call"));
    if (node.runs > node.count) parts.push(counted(node.runs, "GPU run"));
    if (isFiltered && node.members) parts.push(counted(matchesIn(node), "match", "matches"));
    return `${shortened(node.entry?.name ?? titleOf(node))}: ${parts.join(", ")}.${whyUnlikeRow(node)}`;
  }

  function drawBox(box, label) {
    const { node, left, width, row, below, isAbove } = box;
    const made = button(flame, label, () => {
      zoomTo(node, true);
      if (node.entry) announce("choose", node.entry);
    });
    Object.assign(made, { box, tabIndex: node === zoomed ? 0 : -1, ariaLabel: titleOf(node) });
    Object.assign(made.style, { left: `${100 * left}%`, width: `${100 * width}%`, top: `${row * ROW_HEIGHT}px` });
    made.style.setProperty("--colour", colourOf(node.entry?.family ?? "none"));
    made.onfocus = made.onmouseenter = () => describe(node);
    made.classList.toggle("chosen", node.entry === chosen);
    box.button = made;
    if (!isFiltered) return;
    const isFound = Boolean(node.entry?.matches);
    const isHiding = !isAbove && matchesIn(node) > isFound + sum(below.map((child) => matchesIn(child.node)));
    made.classList.toggle("found", isFound);
    made.classList.toggle("holds", isHiding && !isFound);
    made.classList.toggle("faded", !isAbove && !matchesIn(node));
  }

  function draw() {
    if (!clock()) return;
    const hadFocus = flame.contains(document.activeElement);
    const pixels = flame.clientWidth;
    const above = [];
    for (let node = zoomed.parent; node; node = node.parent) above.unshift(node);
    boxes = above.map((node, row) => ({ node, left: 0, width: 1, row, isAbove: true }));
    const top = layOut(zoomed, 0, 1, above.length, pixels);
    above.forEach((_, row) => Object.assign(boxes[row], { below: [boxes[row + 1]] }).below[0].above = boxes[row]);
    const fitted = labelsAmong(boxes.map(({ node }) => titleOf(node)), getComputedStyle(flame));
    flame.replaceChildren();
    for (const box of boxes) {
      const [title, room] = [titleOf(box.node), box.width * pixels - 7];
      drawBox(box, fitted(box.node.members && fitted(title, room) !== title ? "others" : title, room));
    }
    flame.style.height = `${(largest(boxes.map(({ row }) => row)) + 1) * ROW_HEIGHT}px`;
    setUsable(byId("reset"), zoomed !== root);
    if (hadFocus) top.button.focus({ preventScroll: true });
    else describe(described);
  }

  const holds = (outer, node) => Boolean(node) && (node === outer || outer.members?.includes(node) || holds(outer, node.parent));

  function noteInHistory(node) {
    const around = trail.findLastIndex((outer, index) => index <= depth && holds(outer, node));
    const wanted = trail[around] === node ? around : around + 1;
    trail[wanted] = node;
    if (wanted > depth) history.pushState(wanted, "");
    else if (wanted < depth) history.go(wanted - depth);
    depth = wanted;
  }

  function zoomTo(node, takesFocus) {
    noteInHistory(node);
    zoomed = node;
    draw();
    if (takesFocus) boxes.find((box) => box.node === node).button.focus({ preventScroll: true });
  }

  // A node may have no time on the present clock.
  function reach(node) {
    if (!node[clock()]) byId("clock").value = node.gpu ? "gpu" : "host";
    return node[clock()] ? node : root;
  }

  moveByKeys(flame, ({ box }, key) => {
    const row = boxes.filter((other) => other.row === box.row);
    const [before, after] = [-1, 1].map((step) => row[row.indexOf(box) + step]);
    return { ArrowUp: box.above, ArrowDown: box.below[0], ArrowLeft: before, ArrowRight: after }[key]?.button;
  });
  addEventListener("keydown", ({ key, target, defaultPrevented }) => {
    if (key === "Escape" && !defaultPrevented && zoomed.parent && !target.matches("input, select")) zoomTo(zoomed.parent);
  });
  addEventListener("popstate", ({ state }) => {
    depth = state ?? 0;
    while (trail.length <= depth) trail.push(root);
    if (trail[depth] === zoomed) return;
    zoomed = reach(trail[depth]);
    draw();
  });
  byId("reset").addEventListener("click", () => zoomTo(root, true));
  byId("clock").addEventListener("change", () => zoomTo(zoomed[clock()] && !zoomed.members ? zoomed : root));
  listen("zoom", (node) => {
    zoomTo(reach(node), true);
    byId("flame-section").scrollIntoView();
  });
  listen("choose", (entry) => {
    chosen = entry;
    boxes.forEach((box) => box.button.classList.toggle("chosen", box.node.entry === chosen));
  });
  listen("filter", () => {
    root.matches = 0;
    for (const node of nodes) node.matches = node.entry.matches ? 1 : 0;
    for (let index = nodes.length - 1; index >= 0; index--) nodes[index].parent.matches += nodes[index].matches;
    draw();
  });
  onNewWidth(flame, draw);
}
