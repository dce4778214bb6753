// The ranks' parts side by side, and what they exchange.
{
  const { job } = data;
  const section = byId("balance");

  function drawSideBySide({ rows, figures: columns, legend: titles, count, whole, label }) {
    const longest = largest(rows.map(({ ns }) => ns));
    const table = element("table", element("div", section, "", "scroll"), "", "ranks");
    const headings = table.createTHead().insertRow();
    for (const title of ["", `Its ${whole}`]) element("th", headings, title, "text");
    columns.forEach(({ title }) => (element("th", headings, title).priority = title === "Communication" ? 1 : title === "Work" ? 2 : 0));
    const body = table.createTBody();
    const legend = element("p", section, "", "legend muted");
    if (rows.length < count) element("p", section, `These are ${rows.length} of ${numeral(count)} ranks: those that stand out, and others from the least work to the most.`, "muted");
    const detail = element("div", section);
    detail.id = "rank";

    function choose(index) {
      [...body.rows].forEach((row, own) => {
        row.classList.toggle("chosen", own === index);
        row.querySelector("button").ariaPressed = own === index;
      });
      const { title, parts } = rows[index];
      detail.replaceChildren();
      element("h3", detail, `The ${whole} of ${title}`);
      drawParts(detail, parts, `the ${whole} of ${title}`);
    }

    rows.forEach(({ title, is_named: isNamed, ns, parts }, index) => {
      const row = body.insertRow();
      const first = row.insertCell();
      element("button", first, title, "name");
      if (isNamed) element("b", first, label, "tag");
      drawStack(row.insertCell(), parts).style.width = percent(ns / longest);
      columns.forEach(({ cells }) => element("td", row, cells[index]));
      row.addEventListener("click", () => choose(index));
    });
    for (const [part, title] of titles) {
      const entry = element("span", legend);
      element("i", entry, "", "swatch").style.background = partColour(part);
      entry.append(title);
    }
    moveByRows(body)();
    onNewWidth(section, () => fitColumns(table));
    const named = rows.findIndex((row) => row.is_named);
    if (named >= 0) choose(named);
    else element("p", detail, "Choose a rank for its parts and their lines.", "muted");
  }

  function drawUneven() {
    const lost = figureOf("rank_lost_ns")?.values ?? [];
    const uneven = names.filter(({ place }) => lost[place]).sort((a, b) => lost[b.place] - lost[a.place]).slice(0, 5);
    const rows = uneven.map((entry) => [
      (cell) => nameButton(cell, entry),
      lost[entry.place] / lost[uneven[0].place],
      duration(lost[entry.place]),
    ]);
    if (rows.length) drawList(section, ["Name", "Lost to imbalance"], rows);
  }

  byId("balance-section").hidden = !job.rows && !job.bars && !job.collectives.length;
  element("p", section, job.text);
  if (job.rows) drawSideBySide(job);
  if (job.bars) drawRanks(section, job.bars);
  if (job.bars && !job.rows) drawUneven();
  if (job.collectives.length) {
    drawColumns(element("div", section, "", "collectives"), "Collective", job.collectives.map((name) => [name, 0]), job.collective_figures);
  }
}
