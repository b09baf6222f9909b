// Text only ever becomes a text node.

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function tableOf(headings, rows) {
  const line = (cells) => element("tr", "", ...cells);
  return element("table", "", element("thead", "", line(headings)), element("tbody", "", ...rows.map(line)));
}
