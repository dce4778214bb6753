{
  const PAGE_ROWS = 30;
  // In the order in which they give way where there is no room.
  const USUAL = [gpuTime ? "gpu_copy_ns" : "self_ns", "kind", "count", "where", "total_ns", "host_share", "share"];
  const counts = figureOf("count").values;
  if (figureOf("gpu_count")?.values.some((runs, place) => runs > counts[place])) USUAL.unshift("gpu_count");
  const listed = names.filter((entry) => entry.hasFigures || entry.regions);
  const table = byId("table");
  const body = table.tBodies[0];
  const textColumn = (title, field) => ({ title, field, isText: true, format: String, values: names.map((entry) => entry[field]) });
  const share = figures.filter(({ field }) => field === "share");
  const columns = [...new Set([textColumn("Name", "shown"), mainFigure, ...share, textColumn("Kind", "kind"), ...figures])];
  if (names.some((entry) => entry.where)) columns.push(textColumn("Where", "where"));
  const isUsual = (column) => column.isText || column === mainFigure || USUAL.includes(column.field) || column.unit === "percent";
  const mostTime = largest(mainFigure.values.map(Number)) || 1;
  const resetStops = moveByRows(body);
  let order = { column: mainFigure, isDescending: true };
  let sorted = listed;
  let rows = listed;
  let page = 0;
  let chosen = null;

  function sort() {
    const { values, isText } = order.column;
    const compare = isText ? new Intl.Collator("en", { numeric: true }).compare : (a, b) => (a ?? -1) - (b ?? -1);
    const sign = order.isDescending ? -1 : 1;
    sorted = [...listed].sort((a, b) => sign * compare(values[a.place], values[b.place]));
  }

  const shownColumns = () => columns.filter((column) => byId("all-columns").checked || isUsual(column) || column === order.column);
  function drawHeadings() {
    table.tHead.replaceChildren();
    const line = table.tHead.insertRow();
    shownColumns().forEach((column, index) => {
      const cell = element("th", line, "", column.isText ? "text" : "");
      const isKept = byId("all-columns").checked || !index || column === mainFigure || column === order.column;
      cell.priority = isKept ? 0 : USUAL.indexOf(column.field) + 2;
      if (column === order.column) cell.ariaSort = order.isDescending ? "descending" : "ascending";
      const onClick = () => {
        order = { column, isDescending: column === order.column ? !order.isDescending : !column.isText };
        sort();
        drawHeadings();
        restart();
        bringIntoView();
        table.tHead.querySelector("[aria-sort] button").focus({ preventScroll: true });
      };
      button(cell, column.title, onClick).tabIndex = column === order.column ? 0 : -1;
    });
  }

  function drawRows() {
    const pages = Math.max(Math.ceil(rows.length / PAGE_ROWS), 1);
    page = Math.min(Math.max(page, 0), pages - 1);
    body.replaceChildren();
    for (const entry of rows.slice(page * PAGE_ROWS, (page + 1) * PAGE_ROWS)) {
      const line = Object.assign(element("tr", body, "", entry === chosen ? "chosen" : ""), { entry });
      const first = line.insertCell();
      nameButton(first, entry, byId("full").checked ? entry.full : entry.shown, byId("full").checked);
      first.style.setProperty("--share", percent(mainFigure.values[entry.place] / mostTime));
      for (const column of shownColumns().slice(1)) {
        const cell = element("td", line, column.format(column.values[entry.place]));
        if (column.isText) asText(cell);
      }
    }
    fitColumns(table);
    resetStops();
    Object.assign(byId("page"), { max: pages, value: page + 1 });
    byId("pages").textContent = numeral(pages);
    byId("pager").hidden = pages === 1;
    setUsable(byId("previous"), page > 0);
    setUsable(byId("next"), page < pages - 1);
  }

  function turnTo(number) {
    page = number;
    drawRows();
    if (byId("table-section").getBoundingClientRect().top < 0) byId("table-section").scrollIntoView();
  }

  function bringIntoView() {
    const { top } = byId("table-section").getBoundingClientRect();
    const bottom = panel.hidden || isPanelBeside() ? innerHeight : panel.getBoundingClientRect().top;
    if (top < 0 || top > bottom - 250) byId("table-section").scrollIntoView();
  }

  function restart() {
    rows = sorted.filter((entry) => entry.matches);
    byId("matches").textContent = `${isFiltered ? `${numeral(rows.length)} of ` : ""}${counted(listed.length, "name")}`;
    page = 0;
    drawRows();
  }

  moveByKeys(table.tHead, ({ parentNode: cell }, key) => ({ ArrowLeft: cell.previousSibling, ArrowRight: cell.nextSibling })[key]?.firstChild);
  byId("previous").addEventListener("click", () => turnTo(page - 1));
  byId("next").addEventListener("click", () => turnTo(page + 1));
  byId("page").addEventListener("change", () => turnTo((Math.round(byId("page").valueAsNumber) || 1) - 1));
  byId("full").addEventListener("change", drawRows);
  byId("all-columns").addEventListener("change", () => {
    drawHeadings();
    drawRows();
  });
  listen("filter", restart);
  byId("search").addEventListener("input", bringIntoView);
  byId("kind").addEventListener("change", bringIntoView);
  onNewWidth(byId("table-section"), () => fitColumns(table));
  listen("choose", (entry) => {
    chosen = entry;
    for (const line of body.rows) line.classList.toggle("chosen", line.entry === chosen);
  });
  const shares = figures.some(({ title }) => title.endsWith(" share")) ? "A share is a part of the wall time." : "";
  byId("covered").textContent = `${data.parts.length ? "Times add up all counted steps." : ""} ${shares}`;
  byId("filtered").hidden = !names.length;
  sort();
  drawHeadings();
}
