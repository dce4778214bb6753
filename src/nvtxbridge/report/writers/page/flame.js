{
  const ROW_HEIGHT = 24;
  const NARROWEST = 0.001;
  const root = { name: "all", kind: "none", depth: 0, children: [] };
  const open = [root];
  for (const [depth, name, kind, count, host, self, gpu] of data.tree) {
    const parent = open[depth];
    open[depth + 1] = { name, kind, count, host, self, gpu, depth: depth + 1, parent, children: [] };
    parent.children.push(open[depth + 1]);
  }
  for (const [clock, title] of [["gpu", "GPU time"], ["host", "Host time"]]) {
    root[clock] = root.children.reduce((sum, node) => sum + node[clock], 0);
    if (root[clock]) element("option", title, byId("clock")).value = clock;
  }
  for (const kind of new Set(data.tree.map((node) => family(node[2])))) {
    if (kind !== "none") element("span", kind, byId("legend")).style.background = `var(--${kind})`;
  }
  byId("flame-section").hidden = !root.host && !root.gpu;
  let zoomed = root;

  function describe(node, clock) {
    const calls = node.count ? ` in ${node.count} call${node.count === 1 ? "" : "s"}` : "";
    const self = clock === "host" && node.count ? `, ${duration(node.self)} self` : "";
    const share = percent(node[clock] / root[clock]);
    return `${fullNames.get(node.name) ?? node.name}: ${duration(node[clock])} (${share})${calls}${self}`;
  }

  function drawBox(node, left, width, clock) {
    const box = element("button", node.name, byId("flame"));
    box.style.left = `${100 * left}%`;
    box.style.width = `${100 * width}%`;
    box.style.top = `${node.depth * ROW_HEIGHT}px`;
    box.style.background = `var(--${family(node.kind)})`;
    box.classList.toggle("faded", !matchesSearch(node.name));
    box.addEventListener("click", () => zoomTo(node));
    box.onfocus = box.onmouseenter = () => (byId("detail").textContent = describe(node, clock));
  }

  // Returns the depth that it reached.
  function drawTree(node, left, width, clock) {
    drawBox(node, left, width, clock);
    let deepest = node.depth;
    for (const child of [...node.children].sort((a, b) => b[clock] - a[clock])) {
      const share = (width * child[clock]) / node[clock];
      if (share >= NARROWEST) deepest = Math.max(deepest, drawTree(child, left, share, clock));
      left += share;
    }
    return deepest;
  }

  function zoomTo(node) {
    const clock = byId("clock").value;
    zoomed = node;
    byId("reset").disabled = node === root;
    byId("flame").replaceChildren();
    for (let above = node.parent; above; above = above.parent) drawBox(above, 0, 1, clock);
    byId("flame").style.height = `${(drawTree(node, 0, 1, clock) + 1) * ROW_HEIGHT}px`;
  }

  byId("reset").addEventListener("click", () => zoomTo(root));
  byId("clock").addEventListener("change", () => zoomTo(root));
  byId("search").addEventListener("input", () => zoomTo(zoomed));
  zoomTo(root);
}
