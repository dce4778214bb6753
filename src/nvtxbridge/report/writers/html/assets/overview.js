// The top of the page: the wall time, the notes, the findings and the costliest kernels.
{
  document.title = [data.title, "nvtxbridge report"].filter(Boolean).join(" \u00b7 ");
  byId("program").textContent = data.title || "nvtxbridge report";
  byId("processes").textContent = counted(data.processes, "process", "processes");

  // A browser may refuse storage to a local file.
  function withStorage(use) {
    try {
      return use(localStorage);
    } catch {
      return null;
    }
  }
  const classes = document.documentElement.classList;
  const remembered = withStorage((storage) => storage.getItem("nvtxbridge theme"));
  classes.toggle("dark", remembered ? remembered === "dark" : matchMedia("(prefers-color-scheme: dark)").matches);
  byId("theme").addEventListener("click", () => {
    const theme = classes.toggle("dark") ? "dark" : "light";
    withStorage((storage) => storage.setItem("nvtxbridge theme", theme));
  });

  data.opening.forEach((sentence) => element("p", byId("opening"), sentence));
  if (!names.length) element("p", byId("opening"), "No ranges. `nvtxbridge doctor PROGRAM` tells whether the bridge can mark a program.");
  const colours = { kernels: "kernel", launches: "kernel", copies: "copy", fences: "fence", compilation: "compile" };
  const whole = sum(Object.values(data.shares));
  for (const [what, ns] of Object.entries(data.shares)) {
    const part = element("span", byId("shares"), ns > 0.05 * whole ? what : "");
    part.style.flexGrow = ns / whole;
    part.style.background = colourOf(colours[what] ?? (what.endsWith("regions") ? "region" : "none"));
  }
  data.losses.forEach((loss) => element("li", byId("losses"), loss));
  data.notes.forEach((note) => element("li", byId("notes"), note));

  byId("findings-section").hidden = !data.findings.length;
  for (const { code, place, name, text, file, line, cost_ns: cost } of data.findings) {
    const item = element("li", byId("findings"));
    element("b", item, `${code}: `);
    if (place === null) element("code", item, name);
    else nameButton(item, names[place]);
    if (file) element("span", item, ` ${file.split("/").pop()}:${line}`, "muted");
    element("p", item, cost ? `${text} In all, the fault costs about ${duration(cost)}.` : text);
  }

  byId("costliest-section").hidden = !data.costliest.length;
  if (data.costliest.some(({ place }) => launches.has(place))) {
    byId("costliest-section").querySelector("h2").textContent = "Costliest launches";
  }
  function listHousekeeping() {
    byId("search").value = "Kokkos::View::";
    byId("search").dispatchEvent(new Event("input"));
    byId("table-section").scrollIntoView();
  }
  const rows = data.costliest.map(({ place, name, ns, share }) => [
    (cell) => (place === null ? button(cell, name, listHousekeeping, "name") : nameButton(cell, names[place])),
    ns / largest(data.costliest.map((kernel) => kernel.ns)),
    duration(ns),
    orBlank(percent)(share),
    names[place]?.kind ?? "",
    names[place]?.where ?? "",
  ]);
  const headings = ["Name", mainTitle, data.share_title, "Kind", rows.some((row) => row.at(-1)) ? "Where" : ""];
  for (const line of drawList(byId("costliest"), headings, rows).rows) {
    for (const cell of [...line.cells].slice(-2)) cell.className = "extra text";
  }
  moveByRows(byId("costliest"))();
}
