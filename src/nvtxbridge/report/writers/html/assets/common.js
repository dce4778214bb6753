"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

// Every name reaches the page through here, as text.
function element(tag, parent, text = "", className = "") {
  const made = document.createElement(tag);
  made.textContent = text;
  if (className) made.className = className;
  parent?.append(made);
  return made;
}

function button(parent, text, onClick, className) {
  const made = element("button", parent, text, className);
  made.addEventListener("click", onClick);
  return made;
}

// Spelled as in the terminal, whose sentences are on the page too.
function scaled(value, units) {
  let unit = 0;
  for (; Math.abs(value) >= 999.5 && unit < units.length - 1; unit++) value /= 1000;
  return `${unit && Math.abs(value) < 999.5 ? value.toPrecision(3) : Math.round(value)}${units[unit]}`;
}
const TIME_UNITS = ["ns", "us", "ms", "s"];
const duration = (ns) => (ns ? scaled(ns, TIME_UNITS) : "0");
const size = (bytes) => scaled(bytes, ["B", "kB", "MB", "GB", "TB"]);
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const numeral = new Intl.NumberFormat("en").format;
const counted = (count, noun, plural = `${noun}s`) => `${numeral(count)} ${count === 1 ? noun : plural}`;
const largest = (values) => values.reduce((most, value) => Math.max(most, value), 0);
const sum = (values) => values.reduce((total, value) => total + value, 0);
const orBlank = (format) => (value) => (value == null ? "" : format(value));
const spellings = {
  ns: duration,
  bytes: (bytes) => (bytes ? size(bytes) : ""),
  count: numeral,
  share: percent,
  percent: (value) => percent(value / 100),
};

const figures = data.figures.map((figure) => ({ ...figure, format: orBlank(spellings[figure.unit] ?? String) }));
const figureOf = (wanted) => figures.find(({ field }) => field === wanted);
const gpuTime = figureOf("device_ns");
const mainFigure = gpuTime ?? figureOf("total_ns") ?? figures[0];
const clockTitles = { gpu: "GPU time", host: "Host time" };
const mainTitle = gpuTime ? clockTitles.gpu : clockTitles.host;

const families = { section: "region", mark: "none", "gpu copy": "copy", function: "kernel" };
for (const kind of data.kernel_kinds) families[kind] = "kernel";
const colourOf = (family) => `var(--${family}, var(--none))`;

const launches = new Set(data.launches);
const copying = new Set(data.copying);
const names = data.names.map(([name, shown, kind, where, ncu], place) => {
  const details = data.details[place];
  if (families[kind] === "kernel" && copying.has(place)) kind = "copy";
  const family = families[kind] ?? kind;
  const full = details?.full ?? name;
  shown ??= name;
  const inner = [...(details?.gpu_kernels ?? []).flatMap((kernel) => kernel.slice(0, 2)), ...(details?.instances ?? []).map(([text]) => text)];
  const searched = [...new Set([name, shown, full, ...inner])].join("\n").toLowerCase();
  const hasFigures = place < data.with_figures;
  return { ...details, group: null, hasFigures, place, name, shown, full, kind: launches.has(place) ? `${kind} launch` : kind, family, where, ncu, searched, matches: true, nodes: [], sites: [] };
});

// A search for a group's title finds its members.
for (const [title, members] of Object.entries(data.groups)) {
  for (const place of members) names[place].group = title.toLowerCase();
}

const root = { children: [] };
const nodes = [];
{
  const open = [root];
  for (const [depth, place, count, runs, host, gpu, kernels] of data.tree) {
    const node = { entry: names[place], count, runs, host, gpu, kernels, matches: 0, parent: open[depth], children: [] };
    for (const list of [node.parent.children, node.entry.nodes, nodes]) list.push(node);
    open[depth + 1] = node;
  }
  for (const clock of ["host", "gpu", "kernels"]) root[clock] = sum(root.children.map((node) => node[clock]));
}

// The parts of the page tell each other of "filter", "choose", "zoom", "line" and "resize".
const events = new EventTarget();
const announce = (type, detail) => events.dispatchEvent(new CustomEvent(type, { detail }));
const listen = (type, listener) => events.addEventListener(type, (event) => listener(event.detail));

// A template's arguments go first, from the innermost outwards. Then the middle goes.
function shortened(text, room = 100) {
  if (text.length <= room) return text;
  for (let deepest = 3; deepest >= 0; deepest--) {
    let [kept, depth] = ["", 0];
    for (const letter of text) {
      if (">)".includes(letter) && depth) depth--;
      if (depth <= deepest) kept += letter;
      if ("<(".includes(letter) && depth++ === deepest) kept += "\u2026";
    }
    if (kept.length <= room && !depth) return kept;
  }
  return `${text.slice(0, 0.6 * room)}\u2026${text.slice(-0.35 * room)}`;
}

// Gives a function that shows all of the text, or less of it again.
function drawLong(parent, text) {
  const code = element("code", parent, shortened(text));
  if (code.textContent === text) return () => code;
  const toggle = button(parent, "Show all", () => show(code.textContent !== text), "link plain toggle");
  function show(isWhole) {
    code.textContent = isWhole ? text : shortened(text);
    toggle.textContent = isWhole ? "Show less" : "Show all";
    return code;
  }
  return show;
}

function drawCopyable(parent, title, text) {
  parent.classList.add("copyable");
  const show = drawLong(element("div", parent), text);
  const copy = button(parent, "Copy", async () => {
    let outcome = "Copied";
    try {
      await navigator.clipboard.writeText(text);
    } catch {
      getSelection().selectAllChildren(show(true));
      outcome = "Press Ctrl-C"; // as on a page that came over plain HTTP
    }
    for (const each of document.querySelectorAll(".copyable > button")) each.textContent = each === copy ? outcome : "Copy";
  });
  copy.ariaLabel = `Copy: ${title}`;
}

// A button that is `disabled` loses the focus.
const setUsable = (control, isUsable) => (control.ariaDisabled = !isUsable);

function appendWrappable(parent, text) {
  for (const piece of text.split(/(?<=::|<|\.(?!\w+:\d))/)) parent.append(piece, element("wbr"));
}

function nameButton(parent, entry, text = entry.shown, isWhole = false) {
  const made = button(parent, "", () => announce("choose", entry), "name");
  appendWrappable(made, isWhole ? text : shortened(text));
  return made;
}

// Each row has a text or a function that fills its first cell, the share that its bar shows, and the other cells.
function drawList(parent, headings, rows) {
  const table = element("table", parent);
  const head = table.createTHead().insertRow();
  headings.forEach((heading) => element("th", head, heading));
  const body = table.createTBody();
  for (const [first, share, ...cells] of rows) {
    const line = body.insertRow();
    const cell = line.insertCell();
    if (typeof first === "function") first(cell);
    else drawLong(cell, first);
    cell.style.setProperty("--share", percent(share || 0));
    cells.forEach((text) => element("td", line, text));
  }
  return table;
}

// Hides the columns for which there is no room. Those whose headings have a `priority` may go, the lowest first.
function fitColumns(table) {
  const headings = [...table.rows[0].cells];
  const setHidden = ({ cellIndex }, isHidden) => [...table.rows].forEach((row) => (row.cells[cellIndex].hidden = isHidden));
  const fits = () => table.offsetWidth <= table.parentNode.clientWidth;
  headings.forEach((heading) => setHidden(heading, false));
  const optional = headings.filter(({ priority }) => priority).sort((a, b) => b.priority - a.priority);
  if (!optional.length || fits()) return;
  optional.forEach((heading) => setHidden(heading, true));
  for (const heading of optional) {
    setHidden(heading, false);
    setHidden(heading, !fits());
  }
}

function onNewWidth(container, redraw) {
  let width = 0;
  function check() {
    if (width !== (width = container.clientWidth)) redraw();
  }
  new ResizeObserver(() => requestAnimationFrame(check)).observe(container);
  listen("resize", check);
}

// A list whose other columns are the terminal's. Each row has its first cell and its share.
function drawColumns(parent, title, rows, numbers, texts = []) {
  const columns = [...numbers, ...texts];
  const filled = rows.map((row, index) => [...row, ...columns.map(({ cells }) => cells[index])]);
  const table = drawList(element("div", parent, "", "scroll"), [title, ...columns.map((column) => column.title)], filled);
  for (const row of table.rows) [...row.cells].slice(1 + numbers.length).forEach(asText);
  const wanted = ["Copied", "Where", "Of limit"];
  [...table.rows[0].cells].slice(2).forEach((heading, index) => {
    heading.priority = wanted.includes(heading.textContent) ? 30 - wanted.indexOf(heading.textContent) : 20 - index;
  });
  onNewWidth(parent, () => fitColumns(table));
  return table;
}

function asText(cell) {
  cell.classList.add("text");
  const text = shortened(cell.textContent);
  cell.replaceChildren();
  appendWrappable(element("div", cell), text);
}

// Makes a group of buttons one stop for Tab. `neighbour` gives the one to which a key moves.
function moveByKeys(container, neighbour) {
  container.addEventListener("focusin", ({ target }) => {
    container.querySelector("[tabindex='0']")?.setAttribute("tabindex", "-1");
    target.tabIndex = 0;
  });
  container.addEventListener("keydown", (event) => {
    const next = event.altKey || event.metaKey ? null : neighbour(event.target, event.key);
    if (next) {
      event.preventDefault();
      next.focus();
    }
  });
}

function moveByRows(container) {
  const stops = () => [...container.querySelectorAll("button")];
  moveByKeys(container, (from, key) => stops()[stops().indexOf(from) + { ArrowDown: 1, ArrowUp: -1 }[key]]);
  return () => stops().forEach((stop, index) => (stop.tabIndex = index ? -1 : 0));
}

let isFiltered = false;
{
  for (const family of new Set(names.map((entry) => entry.family).sort())) {
    element("option", byId("kind"), family === "none" ? "other" : family).value = family;
  }
  function filter() {
    const wanted = byId("search").value.trim().toLowerCase();
    const family = byId("kind").value;
    isFiltered = Boolean(wanted || family);
    for (const entry of names) {
      entry.matches = (!family || entry.family === family) && (entry.group === wanted || entry.searched.includes(wanted));
    }
    announce("filter");
  }
  byId("search").addEventListener("input", filter);
  byId("kind").addEventListener("change", filter);
  addEventListener("pageshow", filter); // a browser may have restored both fields
}
