// The costliest kernels and copies.
{
  function listGroup(title) {
    byId("kind").value = "";
    byId("search").value = title;
    byId("search").dispatchEvent(new Event("input"));
    byId("search").focus({ preventScroll: true });
  }

  for (const id of ["costliest", "copies"]) {
    const { rows, figures: numbers, texts } = data[id];
    byId(`${id}-section`).hidden = !rows.length;
    if (!rows.length) continue;
    const most = largest(rows.map(({ ns }) => ns));
    const firsts = rows.map(({ place, name, ns }) => [
      (cell) => (place === null ? button(cell, name, () => listGroup(name), "name") : nameButton(cell, names[place], name)),
      ns / most,
    ]);
    moveByRows(drawColumns(byId(id), "Name", firsts, numbers, texts))();
  }
  if (data.costliest.rows.some(({ place }) => launches.has(place))) {
    byId("costliest-section").querySelector("h2").textContent = "Costliest launches";
  }
}
