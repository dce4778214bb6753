// Each kernel's rate of arithmetic against its FLOP per byte, under the GPU's peaks. Both axes are logarithmic.
byId("roofline-section").hidden = !data.roofline;
if (data.roofline) {
  const { device, memory: [bandwidth, onBandwidth], roofs, points } = data.roofline;
  const figure = element("figure", byId("roofline"));
  const caption = element("figcaption", figure, `FLOP per second (upwards) against FLOP per byte, on the ${device}. `);
  caption.append(`The lines are its limits, and the slope is the memory's ${onBandwidth}. Kernels without a count of FLOP are left out.`);
  const plot = element("div", figure, "", "plot roofs");
  const readout = element("p", figure, "", "readout");
  readout.role = "status";

  // Gives the powers of ten that span the values, and the place of a value between them, from 0 to 1.
  function axis(values) {
    const [low, high] = [Math.floor(Math.log10(Math.min(...values) / 1.5)), Math.ceil(Math.log10(Math.max(...values) * 1.5))];
    const powers = Array.from({ length: high - low + 1 }, (_, index) => 10 ** (low + index));
    const ticks = powers.filter((_, index) => index % Math.ceil(powers.length / 6) === 0);
    return { least: powers[0], most: powers.at(-1), ticks, at: (value) => (Math.log10(value) - low) / (high - low) };
  }
  const peaks = roofs.map(([peak]) => peak);
  const x = axis([...points.map(({ intensity }) => intensity), ...peaks.flatMap((peak) => [peak / bandwidth / 3, (3 * peak) / bandwidth])]);
  const y = axis([...points.flatMap(({ rate, intensity }) => [rate, ...(peaks.length ? [] : [intensity * bandwidth])]), ...peaks]);
  const put = (mark, across, up) => Object.assign(mark.style, { left: percent(x.at(across)), top: percent(1 - y.at(up)) });

  const SVG = "http://www.w3.org/2000/svg";
  const drawing = plot.appendChild(document.createElementNS(SVG, "svg"));
  drawing.ariaHidden = true;
  function line(className, [x1, y1], [x2, y2]) {
    const made = drawing.appendChild(document.createElementNS(SVG, "line"));
    const ends = { x1: x.at(x1), y1: 1 - y.at(y1), x2: x.at(x2), y2: 1 - y.at(y2) };
    for (const [name, place] of Object.entries(ends)) made.setAttribute(name, `${100 * place}%`);
    made.classList.add(className);
  }
  for (const tick of x.ticks) {
    line("grid", [tick, y.least], [tick, y.most]);
    element("span", plot, String(Number(tick.toPrecision(1))), "tick centred").style.left = percent(x.at(tick));
  }
  for (const tick of y.ticks) {
    line("grid", [x.least, tick], [x.most, tick]);
    const label = scaled(tick, ["", "k", "M", "G", "T", "P"]).replace(/\.0+/, "");
    element("span", plot, label, "level").style.top = percent(1 - y.at(tick));
  }
  const from = Math.max(x.least, y.least / bandwidth);
  const ridge = Math.min(peaks.length ? largest(peaks) / bandwidth : x.most, y.most / bandwidth);
  line("roof", [from, from * bandwidth], [ridge, ridge * bandwidth]);
  for (const [peak, label] of roofs) {
    line("roof", [peak / bandwidth, peak], [x.most, peak]);
    put(element("span", plot, label, "peak"), x.most, peak);
  }

  const dots = points.map(({ intensity, rate, ns }) => {
    const dot = element("i", plot, "", "dot");
    put(dot, intensity, rate);
    dot.style.width = dot.style.height = `${8 + 12 * Math.sqrt(ns / points[0].ns)}px`;
    return dot;
  });
  const rows = points.map(({ place, name, ns, limit }) => [(cell) => nameButton(cell, names[place], name), ns / points[0].ns, limit]);
  const body = drawList(element("div", byId("roofline")), ["Kernel", "Of limit"], rows).tBodies[0];

  function pick(index) {
    dots.forEach((dot, own) => dot.classList.toggle("picked", own === index));
    [...body.rows].forEach((row, own) => row.classList.toggle("chosen", own === index));
    readout.textContent = `${shortened(points[index].name)}: ${points[index].text}`;
  }

  function nearest({ clientX, clientY }) {
    const distances = dots.map((dot) => {
      const { left, top, width } = dot.getBoundingClientRect();
      return Math.hypot(left + width / 2 - clientX, top + width / 2 - clientY);
    });
    return distances.indexOf(Math.min(...distances));
  }
  plot.addEventListener("pointermove", (event) => pick(nearest(event)));
  plot.addEventListener("click", (event) => {
    const chosen = body.rows[nearest(event)].querySelector("button");
    chosen.focus({ preventScroll: true });
    chosen.click();
  });
  [...body.rows].forEach((row, index) => {
    for (const type of ["focusin", "pointerenter", "click"]) row.addEventListener(type, () => pick(index));
  });
  moveByRows(body)();
  pick(0);
}
