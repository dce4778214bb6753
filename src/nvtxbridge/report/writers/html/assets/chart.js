// A bar chart whose values can be read by mouse, touch and keyboard. `ticks` are pairs of a place, from 0 to 1,
// and its label. `describe` gives the text for one bar. It opens at the bar `first`, or else at the highest. With
// `onChoose`, a bar stays chosen while the mouse passes over others. Gives a function that picks a bar.
function drawChart(parent, { title, values, format, describe, ticks, colour, isCentred, first, marked = [], onChoose }) {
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
  const bars = element("div", plot, "", values.length > 64 ? "bars dense" : "bars");
  Object.assign(bars, { tabIndex: 0, role: "slider", ariaLabel: title, ariaValueMin: 0, ariaValueMax: values.length - 1 });
  bars.style.setProperty("--colour", colourOf(colour));
  for (const value of values) element("div", bars).style.height = value > 0 ? `max(3px, ${percent(value / peak)})` : "0";
  marked.forEach((index) => bars.children[index].classList.add("marked"));
  const readout = element("p", figure, "", "muted readout");
  let picked = 0;

  function pick(index) {
    bars.children[picked].classList.remove("picked");
    picked = Math.min(Math.max(index, 0), values.length - 1);
    bars.children[picked].classList.add("picked");
    bars.ariaValueNow = picked;
    bars.ariaValueText = readout.textContent = describe(picked);
    onChoose?.(picked);
  }

  // Empty bars are passed over, since a finger cannot aim at a narrow one.
  const filled = [...values.keys()].filter((index) => values[index] > 0);
  function pickNearest({ clientX, pointerType }) {
    const { left, width } = bars.getBoundingClientRect();
    const pixelsTo = (index) => Math.abs(left + ((index + 0.5) * width) / values.length - clientX);
    const near = marked.filter((index) => pixelsTo(index) <= (pointerType === "touch" ? 12 : 3));
    const choices = near.length ? near : filled;
    if (choices.length) pick(choices.reduce((best, index) => (pixelsTo(index) < pixelsTo(best) ? index : best)));
  }
  bars.addEventListener("pointerdown", pickNearest);
  bars.addEventListener("pointermove", (event) => (event.buttons || !onChoose) && pickNearest(event));
  bars.addEventListener("keydown", (event) => {
    const targets = {
      ArrowRight: filled.find((index) => index > picked),
      ArrowLeft: filled.findLast((index) => index < picked),
      PageDown: marked.find((index) => index > picked),
      PageUp: marked.findLast((index) => index < picked),
      Home: filled[0],
      End: filled.at(-1),
    };
    if (event.key in targets && !event.altKey) {
      event.preventDefault();
      pick(targets[event.key] ?? picked);
    }
  });
  if (first !== -1) pick(first ?? values.indexOf(peak));
  else readout.textContent = "Point at a bar, or use the arrow keys.";
  return pick;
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
    return `${(ns / 1000 ** thousands).toFixed(digits)}${TIME_UNITS[thousands]}`;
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

// It opens at the rank that the report names, and otherwise at none.
function drawRanks(parent, { title, each, ranks, values }) {
  const ticks = [...ranks.keys()]
    .filter((bar) => bar % Math.ceil(ranks.length / 6) === 0)
    .map((bar) => [(bar + 0.5) / ranks.length, ranks[bar]]);
  drawChart(parent, {
    title,
    values,
    format: duration,
    describe: (bar) =>
      `Rank ${ranks[bar]}: ${duration(values[bar])}` +
      (each > 1 && ranks[bar] !== data.job.rank ? `, the most among this bar's ${each} ranks` : ""),
    ticks,
    colour: "region",
    isCentred: true,
    first: ranks.indexOf(data.job.rank),
  });
}
