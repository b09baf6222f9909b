// The charts, each with a table of its numbers for the keyboard, touch and screen readers.

const PAPER_WIDTH = 680;

function embed(place, view, shared, width, more = {}) {
  const fitting = view.specs.findLast((spec) => spec.width <= width) ?? view.specs[0];
  const points = view.points.map((point) => {
    const told = point.cells.flatMap((cell, at) => (cell ? [`${shared.headings[at]}: ${cell}`] : []));
    return { ...point, told: told.join("\n") };
  });
  const spec = { ...fitting, width: Math.max(width, fitting.width), config: shared.config, datasets: { points }, ...more };
  // The page's policy allows no eval, so `ast` has Vega interpret its expressions.
  return vegaEmbed(place, spec, { mode: "vega-lite", renderer: "svg", ast: true, actions: false, defaultStyle: false });
}

async function save(view, shared, format, name) {
  const drawn = await embed(element("div", ""), view, shared, view.saved.width, view.saved);
  const href = await drawn.view.toImageURL(format, format === "png" ? 3 : 1);
  Object.assign(element("a", ""), { href, download: `${name}.${format}` }).click();
  drawn.finalize();
}

function numbersOf({ points }, { headings }) {
  const used = [...headings.keys()].filter((at) => points.some((point) => point.cells[at]));
  const rows = points.map((point) => used.map((at) => element("td", "", point.cells[at])));
  return tableOf(used.map((at) => element("th", "", headings[at])), rows);
}

function drawer(box, picked, shared, widthNow) {
  let shown = {};
  return async () => {
    const wanted = { view: picked(), width: widthNow() };
    // A box that is not displayed has no width.
    if (!wanted.width || (wanted.view === shown.view && wanted.width === shown.width)) return;
    shown = wanted;
    // The old drawing holds its place until the new one is ready.
    const place = element("div", "");
    const drawn = await embed(place, wanted.view, shared, wanted.width);
    if (shown === wanted) box.replaceChildren(place);
    else drawn.finalize();
  };
}

function chartIn(figure, views, shared) {
  const parts = [".plot", ".printed", "select", ".numbers"];
  const [plot, printed, picker, numbers] = parts.map((part) => figure.querySelector(part));
  const picked = () => views[picker?.selectedIndex ?? 0];
  const list = () => numbers.open && numbers.lastElementChild.replaceChildren(numbersOf(picked(), shared));
  const onScreen = drawer(plot, picked, shared, () => plot.clientWidth);
  const onPaper = drawer(printed, picked, shared, () => PAPER_WIDTH);

  picker?.addEventListener("change", () => [onScreen(), onPaper(), list()]);
  numbers.addEventListener("toggle", list);
  for (const button of figure.querySelectorAll(".save button")) {
    const name = `${views[0].title} ${figure.dataset.chart}`.toLowerCase().replace(/\W+/g, "-");
    button.addEventListener("click", () => save(picked(), shared, button.value, name));
  }
  return { onScreen, onPaper };
}
