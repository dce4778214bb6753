{
  const MOST_ROWS = 1000;
  const formats = {
    ns: duration,
    bytes: (bytes) => (bytes ? size(bytes) : ""),
    count: (count) => count.toLocaleString("en"),
    share: percent,
    percent: (value) => percent(value / 100),
  };
  const columns = [["name", "Name"], ["kind", "Kind"], ...data.columns, ["where", "Where"]]
    .filter(([field, , unit], index) =>
      index < 3 || data.ranges.some((row) => row[field] || (unit === "rank" && field in row)))
    .map(([field, title, unit]) => [field, title, formats[unit] ?? String]);
  const mainField = data.ranges.some((row) => row.gpu_ns) ? "gpu_ns" : "total_ns";
  const mostTime = largest(data.ranges.map((row) => row[mainField] ?? 0)) || 1;
  const isText = (field) => ["name", "kind", "where"].includes(field);
  let order = { field: mainField, descending: true };

  function compare(a, b) {
    const [first, second] = order.descending ? [b[order.field], a[order.field]] : [a[order.field], b[order.field]];
    return isText(order.field) ? first.localeCompare(second) : (first ?? -1) - (second ?? -1);
  }

  function drawTable() {
    const rows = data.ranges.filter((row) => matchesSearch(row.name)).sort(compare);
    const body = byId("table").tBodies[0];
    body.replaceChildren();
    for (const row of rows.slice(0, MOST_ROWS)) {
      const line = element("tr", "", body);
      for (const [field, , format] of columns) element("td", row[field] == null ? "" : format(row[field]), line);
      if (byId("full").checked) line.firstChild.textContent = row.full_name;
      line.firstChild.title = row.full_name;
      line.firstChild.style.setProperty("--share", percent((row[mainField] ?? 0) / mostTime));
    }
    byId("shown").textContent = `${Math.min(rows.length, MOST_ROWS)} of ${data.ranges.length} names`;
    columns.forEach(([field], index) => {
      const direction = order.descending ? "descending" : "ascending";
      headings.children[index].setAttribute("aria-sort", field === order.field ? direction : "none");
    });
  }

  const headings = element("tr", "", byId("table").tHead);
  for (const [field, title] of columns) {
    element("button", title, element("th", "", headings)).addEventListener("click", () => {
      order = { field, descending: field === order.field ? !order.descending : !isText(field) };
      drawTable();
    });
  }
  byId("search").addEventListener("input", drawTable);
  byId("full").addEventListener("change", drawTable);
  drawTable();
}
