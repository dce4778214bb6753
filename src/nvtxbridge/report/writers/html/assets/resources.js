// The memory, the charts over time, and the list of sections.
{
  for (const { text, peak, holders } of data.memory) {
    element("p", byId("memory"), text);
    const rows = holders.map(([label, bytes, where]) => [
      (cell) => [element("code", cell, label), element("span", cell, where ? ` ${where}` : "", "muted")],
      bytes / peak,
      size(bytes),
      percent(bytes / peak),
    ]);
    if (rows.length) drawList(byId("memory"), ["Held at the peak by", "Size", "Share"], rows);
  }
  data.counters.forEach((sentence) => element("p", byId("memory"), sentence));
  byId("memory-section").hidden = !byId("memory").children.length;

  const { bin_ns: width, peaks, copies, counters } = data.over_time;
  for (const [name, values] of Object.entries(copies)) {
    const title = `${name}, under all names: ${size(sum(values))}, in steps of ${duration(width)}`;
    drawOverTime(byId("over-time"), { title, values, format: size, describe: (index) => size(values[index]), colour: "copy" });
  }
  for (const [name, values] of Object.entries(counters)) {
    const format = name.startsWith("memory ") ? size : numeral;
    const title = `${name}: the whole run's peak is ${format(peaks[name] ?? largest(values))}`;
    const describe = (index) => `at most ${format(values[index])}`;
    drawOverTime(byId("over-time"), { title, values, format, describe, colour: "region" });
  }
  byId("time-section").hidden = !byId("over-time").children.length;

  // These are no links, whose history would reset the flame graph's zoom.
  for (const section of document.querySelectorAll("section[data-title]")) {
    if (section.closest("[hidden]")) continue;
    const go = () => {
      section.scrollIntoView();
      Object.assign(section, { tabIndex: -1 }).focus({ preventScroll: true });
    };
    button(byId("contents"), section.dataset.title, go, "link");
  }
}
