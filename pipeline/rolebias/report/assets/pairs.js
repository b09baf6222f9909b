// The most affected pairs.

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

function pairsIn(card, byModel) {
  const picker = card.querySelector("select");
  const draw = () => showPairs(card, byModel[picker?.selectedIndex ?? 0]);
  picker?.addEventListener("change", draw);
  return draw;
}
