// An experiment's items, to search and sort.

const ITEMS_A_PAGE = 10;
const naturally = new Intl.Collator("en", { numeric: true });

function itemColumn({ name, leads, decimals, cells }, texts) {
  if (decimals !== undefined) {
    const shown = cells.map((cell) => cell?.toFixed(decimals).replace("-", "−") ?? "");
    return { name, leads, shown, keys: cells, kind: "number" };
  }
  const shown = cells.map((cell) => texts[cell]);
  // A user's own numbers come as text.
  const numeric = shown.every((text) => !text || (text.trim() && Number.isFinite(Number(text))));
  const keys = shown.map((text) => (text ? (numeric ? Number(text) : text) : null));
  return { name, leads, shown, keys, kind: shown.some((text) => text.length > 45) ? "prose" : "label" };
}

function inOrder(rows, { keys }, sign) {
  const compare = (a, b) => (typeof a === "number" ? a - b : naturally.compare(a, b));
  const filled = rows.filter((row) => keys[row] !== null).sort((a, b) => sign * compare(keys[a], keys[b]));
  return [...filled, ...rows.filter((row) => keys[row] === null)];
}

function itemsIn(card, { columns: packed, texts, flags, note }) {
  const part = (name) => card.querySelector(`[name=${name}]`);
  const columns = packed.map((column) => itemColumn(column, texts));
  const models = columns[0].shown;
  const flagsOf = new Map(Object.entries(flags));
  const lines = models.map((_, row) => columns.map((column) => column.shown[row]).join("\n").toLowerCase());
  const looks = columns.map((column) => `${column.kind} ${column.leads ? "" : "further"}`);
  const headings = columns.map((column, at) => element("th", looks[at], element("button", "", column.name)));
  let [sorted, sign, page] = [null, 1, 0];

  function cell(column, at, row) {
    const flagged = at === 0 && flagsOf.has(models[row]);
    const warning = flagged ? [element("small", "", "not usable")] : [];
    return element("td", looks[at], element("div", "", column.shown[row]), ...warning);
  }

  function list(turned = 0) {
    const words = part("search").value.toLowerCase().split(/\s+/);
    const model = part("model").selectedIndex ? part("model").value : null;
    const fits = (row) => (model === null || models[row] === model) && words.every((word) => lines[row].includes(word));
    const found = [...models.keys()].filter(fits);
    page = turned ? Math.max(0, Math.min(page + turned, Math.ceil(found.length / ITEMS_A_PAGE) - 1)) : 0;
    const start = page * ITEMS_A_PAGE;
    const rows = (sorted ? inOrder(found, sorted, sign) : found).slice(start, start + ITEMS_A_PAGE);
    const body = rows.map((row) => element("tr", "", ...columns.map((column, at) => cell(column, at, row))));
    card.querySelector("tbody").replaceChildren(...body);
    const counted = `${start + 1} to ${start + rows.length} of ${found.length.toLocaleString("en")}`;
    card.querySelector("output").textContent = rows.length ? counted : "No item fits.";
    card.classList.toggle("of-one", model !== null);
    const warning = card.querySelector(".warning");
    warning.hidden = !flagsOf.has(model);
    warning.textContent = warning.hidden ? "" : `This model's score is not usable: ${flagsOf.get(model)}.`;
  }

  headings.forEach((heading, at) =>
    heading.firstChild.addEventListener("click", () => {
      [sorted, sign] = [columns[at], sorted === columns[at] ? -sign : 1];
      headings.forEach((other) => other.removeAttribute("aria-sort"));
      heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      list();
    }),
  );
  part("model").append(...[...new Set(models)].sort(naturally.compare).map((name) => new Option(name, name)));
  if (part("model").length === 2) part("model").selectedIndex = 1;
  part("search").addEventListener("input", () => list());
  part("model").addEventListener("change", () => list());
  part("earlier").addEventListener("click", () => list(-1));
  part("later").addEventListener("click", () => list(1));
  card.querySelector(".note").textContent = note;
  card.querySelector(".scrolls").replaceChildren(tableOf(headings, []));
  list();
}
