// The parts of the mean step, of one step or of a rank's step, and the lines to which they lead.
const partColour = (part) => `var(--part-${part})`;

// What stands for the lines of a part that has none of its own.
const USUAL_PLACES = { compute: "kernels", launch: "kernels", other: "kernels", communication: "calls", rank: "calls", allocation: "allocations" };
const placesOf = ({ part, places }) => (places.length ? places : (data.usual_places[USUAL_PLACES[part]] ?? []));

function drawStack(parent, parts) {
  const stack = element("div", parent, "", "stack");
  stack.ariaHidden = true;
  for (const { part, title, time, share } of parts) {
    const segment = element("span", stack);
    Object.assign(segment.style, { flexGrow: 1000 * share, background: partColour(part) });
    segment.title = `${title}: ${time}`;
  }
  return stack;
}

function drawCited(parent, lines) {
  for (const [number, line] of lines) {
    drawLineLink(element("p", parent), files[number], line);
    drawExcerpt(parent, files[number], line, 2);
  }
}

function showLines(title, lines, fill) {
  announce("choose", null);
  showPanel(title, () => {
    fill();
    const without = lines.map(([number]) => files[number]).find((file) => !hasText(file));
    if (!lines.length) element("p", panel, "The profile has no source lines for this.", "muted");
    if (without) element("p", panel, whyNoText(without), "muted");
  });
}

function showPart(chosen, whose) {
  const { part, title, time, percent: share, places: own } = chosen;
  const places = placesOf(chosen);
  showLines(title, places.flatMap(({ lines }) => lines), () => {
    element("p", panel, `${time}, which is ${share} of ${whose}.`);
    if (places !== own) element("p", panel, `These are the costliest ${USUAL_PLACES[part]}, each with all of its time in the mean step.`, "muted");
    for (const { name, place, time: ownTime, lines } of places) {
      const heading = element("h3", panel, "", "cited");
      if (place == null) drawLong(element("div", heading), name);
      else nameButton(heading, names[place], name);
      element("span", heading, ownTime);
      drawCited(panel, lines);
    }
  });
}

function drawParts(parent, parts, whose) {
  const body = element("table", element("div", parent, "", "parts")).createTBody();
  for (const each of parts) {
    const row = body.insertRow();
    const title = row.insertCell();
    element("i", title, "", "swatch").style.background = partColour(each.part);
    element("span", title, each.title);
    element("td", row, each.time);
    element("td", row, each.percent);
    const where = element("td", row, "", "where");
    if (!placesOf(each).length) continue;
    const otherwise = `Show the ${each.places.length ? "lines" : USUAL_PLACES[each.part]}`;
    const link = button(where, shortened(each.where, 200) || otherwise, () => showPart(each, whose), each.where ? "link" : "link plain");
    link.ariaLabel = `${each.title}: ${link.textContent}`;
  }
  moveByRows(body)();
}
