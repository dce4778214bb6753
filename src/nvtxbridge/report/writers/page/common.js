"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

// Every name reaches the page through here, as text.
function element(tag, text, parent) {
  const made = document.createElement(tag);
  made.textContent = text;
  parent?.append(made);
  return made;
}

function scaled(value, units) {
  let unit = 0;
  for (; Math.abs(value) >= 999.5 && unit < units.length - 1; unit++) value /= 1000;
  return `${unit && value < 999.5 ? value.toPrecision(3) : Math.round(value)} ${units[unit]}`;
}
const duration = (ns) => (ns ? scaled(ns, ["ns", "\u00b5s", "ms", "s"]) : "0");
const size = (bytes) => scaled(bytes, ["B", "kB", "MB", "GB", "TB"]);
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const largest = (values) => values.reduce((most, value) => Math.max(most, value), 0);

const families = { for: "kernel", reduce: "kernel", scan: "kernel", section: "region", mark: "none", gpu: "kernel", "gpu copy": "copy" };
const family = (kind) => families[kind] ?? kind;
const fullNames = new Map(data.ranges.map((row) => [row.name, row.full_name]));

function matchesSearch(name) {
  const wanted = byId("search").value.toLowerCase();
  return [name, fullNames.get(name) ?? ""].some((text) => text.toLowerCase().includes(wanted));
}

const processes = `${data.processes} process${data.processes === 1 ? "" : "es"}`;
byId("subject").textContent = [data.title, processes].filter(Boolean).join(" \u00b7 ");
data.notes.forEach((note) => element("li", note, byId("notes")));
document.documentElement.classList.toggle("dark", matchMedia("(prefers-color-scheme: dark)").matches);
byId("theme").addEventListener("click", () => document.documentElement.classList.toggle("dark"));
