// Fills each part of the page when it nears the screen.

async function unpack(id) {
  const bytes = Uint8Array.from(atob(document.getElementById(id).textContent), (c) => c.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

const all = (selector) => [...document.querySelectorAll(selector)];

function once(fill) {
  let filled = false;
  return () => {
    if (!filled) fill();
    filled = true;
  };
}

function fillWhenNear(fillers) {
  const near = new Set();
  const fill = () => near.forEach((box) => fillers.get(box)());
  const seen = (entries) => {
    entries.forEach(({ target, isIntersecting }) => (isIntersecting ? near.add(target) : near.delete(target)));
    fill();
  };
  const observer = new IntersectionObserver(seen, { rootMargin: "600px" });
  fillers.forEach((_, box) => observer.observe(box));
  addEventListener("resize", fill);
}

async function prepareForPrint(drawings, cards) {
  let unfolded = [];
  addEventListener("beforeprint", () => {
    unfolded = all("details:is(.more, .card):not([open])");
    unfolded.forEach((fold) => (fold.open = true));
    [...cards, ...drawings].forEach((fill) => fill());
  });
  addEventListener("afterprint", () => unfolded.forEach((fold) => (fold.open = false)));
  // Vega draws asynchronously, and a browser that prints does not wait. So these are drawn in idle moments.
  for (const draw of drawings) {
    await new Promise((go) => (window.requestIdleCallback ?? setTimeout)(go));
    await draw();
  }
}

async function start() {
  const [shared, charts, pairs, items] = await Promise.all(["drawing", "charts", "pairs", "items"].map(unpack));
  const figures = all("[data-chart]").map((box) => [box, chartIn(box, charts[box.dataset.chart], shared)]);
  const cards = new Map([
    ...all("[data-pairs]").map((box) => [box, once(pairsIn(box, pairs[box.dataset.pairs]))]),
    ...all("[data-items]").map((box) => [box, once(() => itemsIn(box, items[box.dataset.items]))]),
  ]);
  fillWhenNear(new Map([...figures.map(([box, chart]) => [box, chart.onScreen]), ...cards]));
  prepareForPrint(figures.map(([, chart]) => chart.onPaper), [...cards.values()]);
  document.body.classList.add("ready");
}

start();
