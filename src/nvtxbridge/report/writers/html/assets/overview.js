// The top of the page: a step's time and its parts, or else the wall time, and the findings.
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

  const opening = [...data.opening];
  if (data.parts.length) {
    const [, time, rest] = opening.shift().match(/^(.*?\.) (.*)$/s);
    element("p", byId("opening"), `${time} `, "headline");
    element("p", byId("opening"), rest, "muted");
    drawStack(byId("parts"), data.parts);
    drawParts(byId("parts"), data.parts, "a step");
  }
  opening.forEach((sentence) => element("p", byId("opening"), sentence));
  data.on_parts.forEach((sentence) => element("p", byId("parts"), sentence, "muted"));
  if (!names.length) element("p", byId("opening"), "No ranges. `nvtxbridge doctor PROGRAM` tells whether the bridge can mark a program.");
  const colours = { kernels: "kernel", launches: "kernel", copies: "copy", fences: "fence", compilation: "compile" };
  const whole = sum(Object.values(data.shares));
  for (const [what, ns] of Object.entries(data.shares)) {
    const part = element("span", byId("shares"), ns > 0.05 * whole ? what : "");
    part.style.flexGrow = ns / whole;
    part.style.background = colourOf(colours[what] ?? (what.endsWith("regions") ? "region" : "none"));
  }
  data.losses.forEach((loss) => element("li", byId("losses"), loss));
  byId("notes").prepend(...data.notes.map((note) => element("li", null, note)));

  byId("findings-section").hidden = !data.findings.length;
  for (const { heading, place, name, where, text, lines } of data.findings) {
    const item = element("li", byId("findings"));
    element("b", item, `${heading}: `);
    if (place === null) element("code", item, shortened(name));
    else nameButton(item, names[place], name);
    const show = () =>
      showLines(heading, lines, () => {
        element("p", panel, text);
        drawCited(panel, lines);
      });
    if (lines.length) button(item, where || "Show the lines", show, "link where");
    element("p", item, text);
    if (where) drawExcerpt(item, files[lines[0][0]], lines[0][1], 1);
  }
}
