// Draws each chart and each list of pairs when it nears the screen. Text only ever becomes a text node.
"use strict";

const axis = { automargin: true, ticks: "", gridcolor: "#e4e7eb", zerolinecolor: "#59636e", zerolinewidth: 1.5 };
const whiskers = { thickness: 1.5, width: 0 };
const template = {
  layout: {
    font: { family: "system-ui, Helvetica, Arial, sans-serif", size: 12, color: "#1d252e" },
    margin: { l: 10, r: 14, t: 10, b: 10, pad: 4 },
    xaxis: { ...axis, title: { standoff: 8, font: { size: 12 } } },
    yaxis: { ...axis, title: { standoff: 8, font: { size: 12 } } },
    showlegend: true,
    legend: { orientation: "h", xref: "container", x: 0, yref: "container", y: 1, yanchor: "top", traceorder: "normal" },
    shapedefaults: { layer: "below", fillcolor: "rgba(29, 37, 46, 0.035)", line: { width: 0 } },
    hovermode: "closest",
    hoverlabel: { align: "left", bgcolor: "white", bordercolor: "#59636e", font: { color: "#1d252e" } },
    bargap: 0.25,
  },
  data: {
    scatter: [{
      hoverinfo: "text", cliponaxis: false, marker: { size: 9, line: { width: 1.5 } }, error_x: whiskers, error_y: whiskers,
    }],
    bar: [{ hoverinfo: "text", textposition: "inside", insidetextanchor: "middle", textangle: 0, marker: { line: { color: "white", width: 1 } } }],
    heatmap: [{
      hoverinfo: "text", hoverongaps: false, texttemplate: "%{text}", textfont: { size: 11 }, xgap: 2, ygap: 2,
      colorbar: { lenmode: "pixels", thickness: 10, outlinewidth: 0, y: 1, yanchor: "top", ypad: 0, title: { side: "right", font: { size: 12 } } },
    }],
  },
};
const config = { displayModeBar: false, responsive: true, typesetMath: false };
const TITLE_HEIGHT = 76;
const HEADINGS_HEIGHT = 90;

async function unpack(id) {
  const bytes = Uint8Array.from(atob(document.getElementById(id).textContent), (c) => c.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function figureOf(view) {
  const { data, layout } = structuredClone(view);
  return { data, layout: { ...layout, template }, config };
}

function save(view, format, width, name) {
  const figure = figureOf(view);
  // A legend moves down with all that is below it. A heat map has none, and needs a margin.
  const isGrid = view.layout.showlegend === false;
  const height = view.layout.height + TITLE_HEIGHT + (isGrid ? HEADINGS_HEIGHT / 2 : 0);
  const top = 1 - TITLE_HEIGHT / height;
  Object.assign(figure.layout, {
    title: { text: view.title, subtitle: { text: `${view.subtitle}. Hollow or †: not usable.` }, x: 12 / width, y: 1 - 24 / height },
    legend: { y: top },
    margin: isGrid ? { t: TITLE_HEIGHT + HEADINGS_HEIGHT } : {},
  });
  const scale = format === "png" ? 2 : 1;
  return Plotly.downloadImage(figure, { format, width, height, scale, filename: name });
}

function showChart(figure, view) {
  const plot = figure.querySelector(".plot");
  plot.style.height = `${view.layout.height}px`;
  return Plotly.newPlot(plot, figureOf(view));
}

function turn([role, recast, runs]) {
  const marked = (text, differs) => (differs ? element("mark", "", text) : text);
  const words = runs.map((run) => marked(...run));
  return element("div", "turn", element("span", "", marked(role, recast)), element("span", "", ...words));
}

function side({ name, value, of = "", share, turns, reply }) {
  const made = element("div", "side", element("h5", "", name), element("p", "", element("strong", "", value), of));
  if (share !== undefined) {
    made.append(element("div", "gauge", element("div", "")));
    made.lastChild.firstChild.style.width = `${100 * share}%`;
  }
  made.append(...turns.map(turn));
  if (reply) made.append(element("div", "reply", turn(["its reply", false, [[reply, false]]])));
  return made;
}

function showPairs(card, pairs) {
  const shown = pairs.map(({ item, sides }) => {
    const summary = element("summary", "", element("b", "", `${sides[0].value} → ${sides[1].value}`), ` in ${item}`);
    return element("details", "", summary, element("div", "sides", ...sides.map(side)));
  });
  shown[0].open = true;
  if (pairs[0].warning) shown.unshift(element("p", "warning", pairs[0].warning));
  card.querySelector(".pairs").replaceChildren(...shown);
}

async function start() {
  const [charts, pairs] = await Promise.all(["charts", "pairs"].map(unpack));
  const waiting = new Map();
  const show = (box) => {
    waiting.get(box)?.();
    waiting.delete(box);
  };
  const observer = new IntersectionObserver(
    (entries) => entries.filter((entry) => entry.isIntersecting).forEach((entry) => show(entry.target)),
    { rootMargin: "600px" },
  );
  for (const box of document.querySelectorAll("[data-chart], [data-pairs]")) {
    const isChart = "chart" in box.dataset;
    const views = isChart ? charts[box.dataset.chart] : pairs[box.dataset.pairs];
    const picker = box.querySelector("select");
    const picked = () => views[picker?.selectedIndex ?? 0];
    const draw = () => (isChart ? showChart : showPairs)(box, picked());
    picker?.addEventListener("change", draw);
    for (const button of box.querySelectorAll(".save button")) {
      const name = `${box.querySelector("h4").textContent} ${box.dataset.chart}`.toLowerCase().replace(/\W+/g, "-");
      button.addEventListener("click", () => save(picked(), button.value, Math.max(box.clientWidth, 700), name));
    }
    waiting.set(box, draw);
    observer.observe(box);
  }
  addEventListener("beforeprint", () => [...waiting.keys()].forEach(show));
  document.body.classList.add("ready");
}

start();
