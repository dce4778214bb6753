const files = data.source.files.map((file) => ({ ...file, name: file.path.split("/").pop(), names: {} }));
for (const [place, number, line, within, count, ns] of data.source.sites) {
  const file = files[number];
  names[place].sites.push({ file, line, within, count, ns });
  (file.names[line] ??= []).push(names[place]);
}
const hasText = (file) => Object.keys(file.text).length > 0;

function whyNoText(file) {
  if (!data.source.is_wanted) return "The page was written with --no-source, so its lines have no text.";
  return `${file.name} is not here, is newer than its binary, or has changed since the run, so its lines have no text.`;
}

function drawLineLink(parent, file, line) {
  if (file.marked.includes(line)) button(parent, `${file.name}:${line}`, () => announce("line", { file, line }), "link");
  else element("code", parent, line ? `${file.name}:${line}` : file.name);
}

function drawExcerpt(parent, file, line, around) {
  const near = Array.from({ length: 2 * around + 1 }, (_, index) => line - around + index).filter((number) => number in file.text);
  if (!line || !near.length) return;
  const indent = Math.min(...near.map((number) => file.text[number].search(/\S/)).filter((at) => at >= 0));
  const table = element("table", element("div", parent, "", "scroll"), "", "listing");
  for (const number of near) {
    const row = element("tr", table, "", number === line ? "site" : "");
    element("td", row, number, "number");
    element("td", row, file.text[number].slice(indent), "code");
  }
}

{
  const MOST_NAMES = 3;
  const table = byId("source");
  const clocks = [...(gpuTime ? [1] : []), 0];
  const costliest = (file) => largest(Object.values(file.costs).map((cost) => cost[clocks[0]]));
  const listed = files.filter((file) => file.marked.length).sort((a, b) => costliest(b) - costliest(a));
  const resetStops = moveByRows(table);

  function draw() {
    const file = listed[byId("file").selectedIndex];
    byId("file-note").textContent = hasText(file) ? "A line's time includes the ranges inside those that it began." : whyNoText(file);
    table.replaceChildren();
    const headings = table.createTHead().insertRow();
    for (const title of [...clocks.map((clock) => clockTitles[clock ? "gpu" : "host"]), "Line", ""]) element("th", headings, title);
    const body = table.createTBody();
    const most = largest(listed.map(costliest)) || 1;
    let before = null;
    for (const number of [...new Set([...Object.keys(file.text).map(Number), ...file.marked])].sort((a, b) => a - b)) {
      const cost = file.costs[number];
      const line = element("tr", body, "", `${file.marked.includes(number) ? "site" : ""} ${before && number > before + 1 ? "break" : ""}`);
      Object.assign(line, { id: `line-${number}`, tabIndex: -1 });
      for (const clock of clocks) element("td", line, cost ? duration(cost[clock]) : "");
      if (cost) line.firstChild.style.setProperty("--share", percent(cost[clocks[0]] / most));
      element("td", line, number, "number");
      const code = element("td", line, file.text[number] ?? "", "code");
      const own = file.names[number] ?? [];
      own.slice(0, MOST_NAMES).forEach((entry) => (nameButton(code, entry).className = "link"));
      if (own.length > MOST_NAMES) element("span", code, ` and ${numeral(own.length - MOST_NAMES)} more`, "muted");
      before = number;
    }
    resetStops();
  }

  if (files.some(hasText) || names.some((entry) => entry.inside?.some(([, text]) => text))) {
    element("li", byId("notes"), "This page contains lines of the program's source. To leave them out, write it with --no-source.");
  }
  byId("source-section").hidden = !listed.length;
  listed.forEach((file) => element("option", byId("file"), file.path));
  byId("file").addEventListener("change", draw);
  listen("line", ({ file, line }) => {
    byId("file").selectedIndex = listed.indexOf(file);
    draw();
    byId(`line-${line}`).focus({ preventScroll: true });
    byId(`line-${line}`).scrollIntoView({ block: isPanelBeside() ? "center" : "start" });
  });
  if (listed.length) draw();
}
