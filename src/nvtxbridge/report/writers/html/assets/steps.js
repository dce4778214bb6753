// The steps over the run, and the one that is chosen.
{
  const { course } = data;
  byId("steps-section").hidden = !course?.bars.length && !course?.is_from_totals;
  const [picture, detail] = [byId("steps"), byId("step")];

  function describe(index) {
    const { number, time, mean, slow } = course.bars[index];
    if (course.each === 1) return `Step ${numeral(number)} takes ${time}${slow ? ", and is slow" : ""}.`;
    const first = course.first + index * course.each;
    const which = `steps ${numeral(first)} to ${numeral(Math.min(first + course.each - 1, course.last))}`;
    const slowOnes = slow ? ` ${numeral(slow)} of them ${slow > 1 ? "are" : "is"} slow.` : "";
    return `Step ${numeral(number)} takes ${time}. It is the slowest of ${which}, whose mean is ${mean}.${slowOnes}`;
  }

  function drawStep(index) {
    const { number, processes, parts } = course.bars[index];
    detail.replaceChildren();
    element("h3", detail, describe(index));
    if (course.processes > 1) {
      const some = processes < course.processes ? `over the ${processes} of ${course.processes} processes in which it is the slowest` : "over the processes";
      element("p", detail, `That is the mean ${some}, so one of them may take longer.`, "muted");
    }
    if (parts.length) drawStack(detail, parts);
    drawParts(detail, parts, `step ${numeral(number)}`);
    drawCopyable(element("div", detail), "The report of this step", `nvtxbridge report RUN --steps ${number}:${number}`);
    element("p", detail, `For this step's ${parts.length ? "" : "parts and "}kernels, put your profile and any --marker in place of RUN.`, "muted");
  }

  function drawSteps({ bars, first, last, each, median, p50_ns: medianNs }) {
    const slow = [...bars.keys()].filter((index) => bars[index].slow);
    const power = 10 ** Math.floor(Math.log10(Math.max((last - first) / 5, 1)));
    const apart = [1, 2, 5, 10].map((factor) => factor * power).find((step) => (last - first) / step <= 5);
    const ticks = [];
    for (let number = Math.ceil(first / apart) * apart; number <= last; number += apart) {
      const place = (number - first + 0.5) / (bars.length * each);
      if (place < 0.95 || last < 1000) ticks.push([place, numeral(number)]);
    }
    const caption = [
      each > 1 && `Each bar is the slowest of ${numeral(each)} steps.`,
      slow.length && `\u25bc marks the ${counted(sum(bars.map((bar) => bar.slow)), "slow step")}.`,
      `The dashed line is the median, ${median}. Choose a step for its parts.`,
    ];
    const moves = [];
    let chosen = 0;
    const pick = drawChart(picture, {
      title: caption.filter(Boolean).join(" "),
      values: bars.map(({ ns }) => ns),
      format: duration,
      describe,
      ticks,
      colour: "region",
      isCentred: true,
      marked: slow,
      onChoose(index) {
        drawStep((chosen = index));
        moves.forEach(([control, target]) => setUsable(control, target() in bars));
      },
    });
    picture.querySelector(".readout").hidden = true;
    const top = 1 - medianNs / largest(bars.map(({ ns }) => ns));
    element("i", picture.querySelector(".plot"), "", "median").style.top = percent(Math.max(top, 0));
    // A finger cannot aim at one bar of hundreds.
    const controls = element("div", picture, "", "heading");
    const targets = { Earlier: () => chosen - 1, Later: () => chosen + 1 };
    if (slow.length) targets["Next slow step"] = () => slow.find((index) => index > chosen) ?? slow[0];
    for (const [title, target] of Object.entries(targets)) moves.push([button(controls, title, () => pick(target())), target]);
    pick(chosen);
  }

  if (course?.bars.length) drawSteps(course);
  else element("p", picture, "These figures come from the recording's totals. With --steps A:B, the page draws those steps from its timeline.", "muted");
}
