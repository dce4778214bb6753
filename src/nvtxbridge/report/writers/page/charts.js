{
  // `place` names a bar's position along the axis, and `colour` gives its colour.
  function drawBars(parent, { title, values, format, place, colour, wholePeak }) {
    const figure = element("figure", "", parent);
    const peak = largest(values);
    const caption = element("figcaption", "", figure);
    element("span", title, caption);
    element("span", `peak ${format(wholePeak ?? peak)}`, caption).className = "muted";
    const bars = element("div", "", figure);
    bars.className = values.length <= 64 ? "bars apart" : "bars";
    values.forEach((value, index) => {
      const bar = element("div", "", bars);
      bar.style.height = value > 0 ? `max(1px, ${percent(value / peak)})` : "0";
      bar.style.background = `var(--${colour(value, peak)})`;
      bar.title = `${place(index)}: ${format(value)}`;
    });
    const axis = element("div", "", figure);
    axis.className = "axis";
    const few = values.length <= 8;
    if (few) axis.style.justifyContent = "space-around";
    for (const index of few ? values.keys() : [0, values.length - 1]) element("span", place(index), axis);
  }

  const balanced = data.ranges.filter((row) => row.by_rank && row.rank_max_ns);
  if (data.overall_by_rank) balanced.unshift({ name: "All work", by_rank: data.overall_by_rank });

  function drawBalance() {
    const values = balanced[byId("balance-name").selectedIndex].by_rank;
    const mean = values.reduce((sum, value) => sum + value, 0) / values.length;
    byId("balance").replaceChildren();
    drawBars(byId("balance"), {
      title: `Slowest: rank ${data.ranks[values.indexOf(largest(values))]}; mean ${duration(mean)}`,
      values,
      format: duration,
      place: (index) => `rank ${data.ranks[index]}`,
      colour: (value, peak) => (value === peak ? "fence" : "region"),
    });
  }

  if (balanced.length) {
    byId("balance-section").hidden = false;
    balanced.forEach((row) => element("option", row.name, byId("balance-name")));
    byId("balance-name").addEventListener("change", drawBalance);
    drawBalance();
  }

  const { bin_ns: binWidth, cut_ns: cutAt, peaks, copies, counters } = data.over_time;
  const place = (index) => duration(index * binWidth);
  for (const [name, values] of Object.entries(copies)) {
    const title = `${name}, per ${duration(binWidth)}`;
    drawBars(byId("over-time"), { title, values, format: size, place, colour: () => "copy" });
  }
  for (const [title, values] of Object.entries(counters)) {
    const format = title.startsWith("memory ") ? size : (value) => value.toLocaleString("en");
    drawBars(byId("over-time"), { title, values, format, place, colour: () => "region", wholePeak: peaks[title] });
  }
  if (cutAt !== null) {
    byId("cut").textContent = `The timeline was cut at ${duration(cutAt)}, so the bars end there. A counter's peak is that of the whole run.`;
  }
  byId("time-section").hidden = !byId("over-time").children.length;
}
