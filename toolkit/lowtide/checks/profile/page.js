
// A profile: the table of variables, and their flame graph

const VARIABLE_ROWS = 30;
const VARIABLE_COLUMNS = [
  { title: "Variable" },
  { title: "Calls", show: (value) => value.toLocaleString("en") },
  { title: "Own", show: (value) => value.toFixed(2) + " s" },
  { title: "Total", show: (value) => value.toFixed(2) + " s" },
  { title: "Added", show: mib },
  { title: "Defined at" },
];
const FLAME_ROW = 19;
const NARROWEST_FLAME = 0.002;

function variableTable(section, variables) {
  const controls = add(section, "div", { class: "controls" });
  const filter = add(controls, "input", { type: "search", placeholder: "Filter by name or path" });
  filter.setAttribute("aria-label", "Filter variables");
  const count = add(controls, "span", { class: "legend", role: "status" });
  const grid = add(add(section, "div", { class: "scroll" }), "table", { class: "variables" });
  const [head, body] = [add(add(grid, "thead"), "tr"), add(grid, "tbody")];

  function show() {
    const word = filter.value.toLowerCase();
    const found = variables.filter((row) => `${row[0]} ${row[5]}`.toLowerCase().includes(word));
    body.replaceChildren();
    for (const row of found.slice(0, VARIABLE_ROWS)) {
      const line = add(body, "tr", { title: row[6] });
      VARIABLE_COLUMNS.forEach(({ show }, n) =>
        add(line, "td", { class: show ? "number" : "" }, show ? show(row[n]) : row[n]),
      );
    }
    count.textContent = `${body.rows.length} of ${found.length.toLocaleString("en")}`;
  }

  VARIABLE_COLUMNS.forEach((column, n) => {
    const cell = sortingHeading(head, column, variables, (row) => row[n], show);
    if (column.title === "Own") cell.setAttribute("aria-sort", "descending");
  });
  filter.addEventListener("input", show);
  show();
}

function flameGraph(section, root) {
  add(section, "p", { class: "legend" }, "Width is time. Click a bar to zoom in, and one above it to zoom out.");
  const graph = add(section, "div", { class: "flames" });

  function bar(path, left, width) {
    const [name, time] = path.at(-1);
    const share = ((100 * time) / root[1]).toFixed(1);
    const title = `${name}: ${(time / 1e6).toFixed(2)} s, ${share}%`;
    const node = add(graph, "button", { type: "button", title }, name);
    const hue = [...name].reduce((sum, letter) => (sum * 31 + letter.charCodeAt(0)) % 997, 0);
    node.style.background = name.startsWith("(") ? "" : `hsl(${10 + (hue % 45)} 85% 72%)`;
    node.style.top = `${(path.length - 1) * FLAME_ROW}px`;
    Object.assign(node.style, { left: `${100 * left}%`, width: `${100 * width}%` });
    node.addEventListener("click", () => zoom(path));
  }

  function below(path, left, whole) {
    let deepest = path.length;
    for (const child of path.at(-1)[2]) {
      const width = child[1] / whole;
      if (width >= NARROWEST_FLAME) {
        bar([...path, child], left, width);
        deepest = Math.max(deepest, below([...path, child], left, whole));
      }
      left += width;
    }
    return deepest;
  }

  function zoom(path) {
    graph.replaceChildren();
    path.forEach((_, n) => bar(path.slice(0, n + 1), 0, 1));
    graph.style.height = `${below(path, 0, path.at(-1)[1]) * FLAME_ROW}px`;
  }

  zoom([root]);
}

for (const { title, variables, flames } of given) {
  const section = add(byId("added"), "section");
  add(section, "h2", {}, `Variables of ${title}`);
  variableTable(section, variables);
  add(section, "h2", {}, "Flame graph");
  flameGraph(add(section, "div", { class: "tall" }), flames);
}
