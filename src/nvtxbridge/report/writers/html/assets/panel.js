// The panel beside or below the page. It shows one name, one part of a step or one finding.
const panel = byId("details");
const isPanelBeside = () => getComputedStyle(panel).position === "sticky";
const FIRST_ROWS = 8;
let panelOpener = null;

function panelPart(title) {
  element("h3", panel, title);
  return element("div", panel);
}

// Draws the first few of `items`, and more of them on demand.
function drawSome(parent, items, draw, count = FIRST_ROWS) {
  parent.replaceChildren();
  draw(items.slice(0, count));
  if (items.length <= count) return;
  const more = () => {
    drawSome(parent, items, draw, 4 * count);
    (parent.querySelector(".more") ?? panel).focus({ preventScroll: true });
  };
  button(parent, `Show more (${numeral(items.length - count)} left)`, more, "link more");
}

// The panel takes some of the page's width. What was chosen must not move away as the text above it wraps anew.
function setPanelOpen(isOpen) {
  if (panel.hidden !== isOpen) return;
  const anchor = panelOpener?.closest("#flame") ?? panelOpener; // the flame graph is drawn anew
  const top = () => (anchor?.isConnected && anchor !== document.body ? anchor.getBoundingClientRect().top : 0);
  const before = top();
  panel.hidden = !isOpen;
  document.body.classList.toggle("has-details", isOpen);
  announce("resize");
  scrollBy(0, top() - before);
}

function closePanel() {
  if (panel.contains(document.activeElement)) {
    (panelOpener?.isConnected ? panelOpener : byId("search")).focus({ preventScroll: true });
  }
  setPanelOpen(false);
  announce("choose", null);
}

function showPanel(title, fill) {
  const isFromPage = !panel.contains(document.activeElement);
  if (isFromPage) panelOpener = document.activeElement;
  setPanelOpen(true);
  const from = document.activeElement;
  if (isFromPage) panelOpener = from;
  panel.replaceChildren();
  const heading = element("div", panel, "", "heading");
  element("h2", heading, shortened(title));
  button(heading, "Close", closePanel);
  fill();
  panel.scrollTop = 0;
  // A picture keeps the focus, to go on choosing.
  const picture = from.closest("#flame, #roofline");
  if (!picture) panel.focus({ preventScroll: true });
  else if (!isPanelBeside()) (picture.id === "flame" ? from : picture).scrollIntoView();
}

panel.addEventListener("keydown", (event) => {
  if (event.key !== "Escape") return;
  event.preventDefault();
  if (isPanelBeside() && panelOpener?.isConnected && panelOpener !== document.body) panelOpener.focus();
  else closePanel();
});
