// A bar chart whose values can be read by mouse, touch and keyboard. `ticks` are pairs of a place, from 0 to 1,
// and its label. `describe` gives the text for one bar.
function drawChart(parent, { title, values, format, describe, ticks, colour, isCentred }) {
  const figure = element("figure", parent);
  element("figcaption", figure, title);
  const peak = largest(values);
  const plot = element("div", figure, "", "plot");
  for (const level of peak >= 4 ? [1, 0.5] : [1]) {
    element("span", plot, format(peak * level), "level").style.top = percent(1 - level);
  }
  for (const [place, label] of ticks) {
    element("span", plot, label, isCentred ? "tick centred" : "tick").style.left = percent(place);
  }
  const bars = element("div", plot, "", "bars");
  Object.assign(bars, { tabIndex: 0, role: "slider", ariaLabel: title, ariaValueMin: 0, ariaValueMax: values.length - 1 });
  bars.style.setProperty("--colour", colourOf(colour));
  for (const value of values) element("div", bars).style.height = value > 0 ? `max(3px, ${percent(value / peak)})` : "0";
  const readout = element("p", figure, "", "muted readout");
  let picked = 0;

  function pick(index) {
    bars.children[picked].classList.remove("picked");
    picked = Math.min(Math.max(index, 0), values.length - 1);
    bars.children[picked].classList.add("picked");
    bars.ariaValueNow = picked;
    bars.ariaValueText = readout.textContent = describe(picked);
  }

  // Empty bars are passed over, since a finger cannot aim at a narrow one.
  const filled = [...values.keys()].filter((index) => values[index] > 0);
  function pickNearest({ clientX }) {
    const { left, width } = bars.getBoundingClientRect();
    const at = (values.length * (clientX - left)) / width - 0.5;
    pick(filled.reduce((best, index) => (Math.abs(index - at) < Math.abs(best - at) ? index : best), picked));
  }
  bars.addEventListener("pointerdown", pickNearest);
  bars.addEventListener("pointermove", pickNearest);
  bars.addEventListener("keydown", (event) => {
    const targets = {
      ArrowRight: filled.find((index) => index > picked),
      ArrowLeft: filled.findLast((index) => index < picked),
      Home: filled[0],
      End: filled.at(-1),
    };
    if (event.key in targets && !event.altKey) {
      event.preventDefault();
      pick(targets[event.key] ?? picked);
    }
  });
  pick(values.indexOf(peak));
}

function drawOverTime(parent, { describe, ...chart }) {
  const { start_ns: start, bin_ns: width, bins, cut_ns: cut } = data.over_time;
  const span = bins * width;
  const power = 10 ** Math.floor(Math.log10(span / 5));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((candidate) => span / candidate <= 5.5);
  // One unit for the whole axis, with enough digits to tell two times apart.
  const thousands = Math.min(Math.floor(Math.log10(Math.max(-start, start + span)) / 3), 3);
  const moment = (ns, apart) => {
    const digits = Math.max(Math.ceil(3 * thousands - Math.log10(apart) - 1e-9), 0);
    return `${(ns / 1000 ** thousands).toFixed(digits)} ${TIME_UNITS[thousands]}`;
  };
  const ticks = [];
  for (let at = Math.ceil(start / step) * step; at < start + 0.88 * span; at += step) {
    ticks.push([(at - start) / span, moment(at, step)]);
  }
  const during = (index) => [index, index + 1].map((edge) => moment(start + edge * width, width)).join(" to ");
  drawChart(parent, { ...chart, ticks, describe: (index) => `From ${during(index)}: ${describe(index)}` });
  const ending = cut === null ? "" : ` The timeline was cut at ${duration(cut)}.`;
  element("p", parent.lastChild, `Times count from the ${data.over_time.origin}.${ending}`, "muted");
}

// With many ranks, a bar shows the slowest of several.
function drawRanks(parent, { clock, values }) {
  const each = Math.ceil(values.length / 64);
  const slowest = [];
  values.forEach((value, index) => {
    const bar = Math.floor(index / each);
    if (index % each === 0 || value > values[slowest[bar]]) slowest[bar] = index;
  });
  const ticks = [...slowest.keys()]
    .filter((bar) => bar % Math.ceil(slowest.length / 6) === 0)
    .map((bar) => [(bar + 0.5) / slowest.length, data.ranks[bar * each]]);
  drawChart(parent, {
    title: `${clockTitles[clock]} by rank; the mean is ${duration(sum(values) / values.length)}`,
    values: slowest.map((index) => values[index]),
    format: duration,
    describe: (bar) =>
      `Rank ${data.ranks[slowest[bar]]}: ${duration(values[slowest[bar]])}` +
      (each > 1 ? `, the slowest of this bar's ${each} ranks` : ""),
    ticks,
    colour: "region",
    isCentred: true,
  });
}
