"use strict";

// Users' text only ever reaches the page through textContent.
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const mib = (value) => value.toLocaleString("en") + " MiB";
const highest = (values) => values.reduce((a, b) => Math.max(a, b), 0);

function add(parent, tag, attributes = {}, text = "") {
  const isSvg = tag === "svg" || parent instanceof SVGElement;
  const node = isSvg
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return parent.appendChild(node);
}

for (const run of data.runs) {
  const title = `${run.batch} (${run.label})`;
  run.cases = run.cases.map(([path, line, name, outcome, start, seconds, added, peak]) => {
    const place = `${data.paths[path]}:${line}`;
    return { run: title, place, name, outcome: data.outcomes[outcome], start, seconds, added, peak };
  });
}

// Memory over time

const BOX = { width: 1060, height: 280, left: 76, right: 20, top: 16, bottom: 28 };
const SHAPES = {
  build: "m-3 0a3 3 0 1 0 6 0a3 3 0 1 0-6 0",
  restart: "m0-5l5 9h-10z",
  kill: "m-5-5l10 10m0-10l-10 10",
};

function ticks(top) {
  const rough = top / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  return Array.from({ length: Math.floor(top / step) + 1 }, (_, i) => +(i * step).toPrecision(6));
}

function sampleAt(run, time) {
  return run.samples.find(([at]) => at >= time) ?? run.samples.at(-1);
}

function describeMoment(run, time) {
  const started = run.cases.filter((each) => each.start !== null && each.start <= time);
  const running = started.filter((each) => time <= each.start + each.seconds);
  const latest = started.reduce((a, b) => (a && a.start > b.start ? a : b), null);
  const named = running.length ? running : latest ? [latest] : [];
  const lines = named.map((each) => `${each.place}  ${each.name}`);
  const heading = `${run.label}: ${mib(sampleAt(run, time)[1])} at ${time.toFixed(1)} s`;
  return [heading, ...(lines.length ? lines : ["loading"])].join("\n");
}

function drawChart(batch, runs) {
  const figure = add(byId("charts"), "div", { class: "chart" });
  add(figure, "h2", {}, `Memory over time: ${batch}`);
  const legend = add(figure, "div", { class: "legend" });
  const { width, height, left, right, top, bottom } = BOX;
  const svg = add(figure, "svg", {
    viewBox: `0 0 ${width} ${height}`,
    role: "img",
    "aria-label": `Memory over time for ${batch}`,
  });
  const end = highest(runs.map((run) => run.samples.at(-1)[0])) || 1;
  const peak = highest(runs.flatMap((run) => run.samples.map(([, size]) => size))) || 1;
  const budgets = [...new Set(runs.map((run) => run.budget).filter(Boolean))];
  // A budget far above the peak would flatten the curve, so its line is drawn at the top edge.
  const ceiling = 1.08 * highest([peak, ...budgets.filter((budget) => budget <= 4 * peak)]);
  const x = (time) => left + (time / end) * (width - left - right);
  const y = (size) => height - bottom - (size / ceiling) * (height - top - bottom);
  const across = (size) => ({ x1: left, x2: width - right, y1: y(size), y2: y(size) });

  for (const size of ticks(ceiling)) {
    add(svg, "line", { class: "grid", ...across(size) });
    add(svg, "text", { x: left - 8, y: y(size) + 4, "text-anchor": "end" }, mib(size));
  }
  for (const time of ticks(end)) {
    add(svg, "text", { x: x(time), y: height - 8, "text-anchor": "middle" }, `${time} s`);
  }
  for (const budget of budgets) {
    const level = Math.min(budget, ceiling);
    const label = `budget ${mib(Math.round(budget))}${budget > ceiling ? " (off the scale)" : ""}`;
    add(svg, "line", { class: "budget", ...across(level) });
    add(svg, "text", { x: left + 6, y: y(level) - 5 }, label);
  }
  runs.forEach((run, position) => {
    const style = `color: var(--series-${position % 6})`;
    add(legend, "strong", { style }, `\u2501 ${run.label}`);
    const group = add(svg, "g", { style });
    const points = run.samples.map(([at, size]) => `${x(at).toFixed(1)},${y(size).toFixed(1)}`);
    add(group, "polyline", { class: "curve", points: points.join(" ") });
    for (const [kind, shape] of Object.entries(SHAPES)) {
      const times = run.marks.filter((mark) => mark[1] === kind).map(([at]) => at);
      const d = times.map((at) => `M${x(Math.min(at, end))} ${y(sampleAt(run, at)[1])}${shape}`);
      if (d.length) add(group, "path", { class: `mark ${kind}`, d: d.join("") });
    }
  });
  add(legend, "span", {}, "\u25cb reform build \u2003\u25b3 worker restart \u2003\u2715 kill");

  const dot = add(svg, "circle", { r: 4, fill: "currentColor", visibility: "hidden" });
  const tip = byId("tip");
  svg.addEventListener("pointermove", (event) => {
    const point = new DOMPoint(event.clientX, event.clientY).matrixTransform(
      svg.getScreenCTM().inverse(),
    );
    const time = Math.min(Math.max(((point.x - left) / (width - left - right)) * end, 0), end);
    const distance = (run) => Math.abs(y(sampleAt(run, time)[1]) - point.y);
    const alive = runs.filter((run) => run.samples.at(-1)[0] >= time);
    const run = (alive.length ? alive : runs).reduce((a, b) => (distance(a) <= distance(b) ? a : b));
    dot.setAttribute("cx", x(time));
    dot.setAttribute("cy", y(sampleAt(run, time)[1]));
    dot.setAttribute("visibility", "visible");
    tip.textContent = describeMoment(run, time);
    tip.hidden = false;
    tip.style.left = `${Math.max(Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20), 0)}px`;
    tip.style.top = `${event.clientY + 14}px`;
  });
  svg.addEventListener("pointerleave", () => {
    tip.hidden = true;
    dot.setAttribute("visibility", "hidden");
  });
}

const measured = data.runs.filter((run) => run.samples.length);
for (const batch of new Set(measured.map((run) => run.batch))) {
  drawChart(batch, measured.filter((run) => run.batch === batch));
}

// The table of cases. Only one page of rows is ever in the document, which keeps it quick.

const PAGE = 100;
const COLUMNS = [
  { key: "run", title: "Run" },
  { key: "place", title: "Case" },
  { key: "name", title: "Name" },
  { key: "outcome", title: "Outcome" },
  { key: "seconds", title: "Time", show: (value) => value.toFixed(3) + " s" },
  { key: "added", title: "Added", show: mib },
  { key: "peak", title: "Worker peak", show: mib },
].filter(({ key }) => key !== "run" || data.runs.length > 1);
const rows = data.runs.flatMap((run) => run.cases);
const table = byId("cases");
let matching = rows;
let page = 0;

function showPage() {
  const first = page * PAGE;
  const shown = matching.slice(first, first + PAGE);
  table.tBodies[0].replaceChildren();
  for (const row of shown) {
    const line = add(table.tBodies[0], "tr");
    for (const { key, show } of COLUMNS) {
      const isBad = key === "outcome" && !["passed", "skipped", "unaffected"].includes(row.outcome);
      const cell = add(line, "td", { class: show ? "number" : isBad ? "bad" : key });
      // A long path may break after a slash, and not inside a word.
      for (const part of (show ? show(row[key]) : row[key]).split(/(?<=\/)/)) {
        cell.append(part);
        if (part.endsWith("/")) add(cell, "wbr");
      }
    }
  }
  const total = matching.length.toLocaleString("en");
  byId("count").textContent = shown.length
    ? `${first + 1} to ${first + shown.length} of ${total}`
    : "No case matches";
  byId("previous").disabled = page === 0;
  byId("next").disabled = first + PAGE >= matching.length;
}

function applyFilters() {
  const words = byId("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
  const outcome = byId("outcome").value;
  matching = rows.filter((row) => {
    row.text ??= `${row.run} ${data.prefix}${row.place} ${row.name}`.toLowerCase();
    return (!outcome || row.outcome === outcome) && words.every((word) => row.text.includes(word));
  });
  page = 0;
  showPage();
}

function sortingHeading(head, { title, show }, sorted, valueOf, redraw) {
  const cell = add(head, "th", { class: show ? "number" : "" });
  add(cell, "button", { type: "button" }, title).addEventListener("click", () => {
    const current = cell.getAttribute("aria-sort");
    const descending = current ? current === "ascending" : Boolean(show);
    for (const other of head.cells) other.removeAttribute("aria-sort");
    cell.setAttribute("aria-sort", descending ? "descending" : "ascending");
    const order = (a, b) => (a < b ? -1 : a > b ? 1 : 0) * (descending ? -1 : 1);
    sorted.sort((a, b) => order(valueOf(a), valueOf(b)));
    redraw();
  });
  return cell;
}

for (const column of COLUMNS) {
  sortingHeading(table.tHead.rows[0], column, rows, (row) => row[column.key], applyFilters);
}
for (const outcome of new Set(rows.map((row) => row.outcome))) {
  add(byId("outcome"), "option", { value: outcome }, outcome);
}
byId("filter").addEventListener("input", applyFilters);
byId("outcome").addEventListener("change", applyFilters);
for (const [id, step] of [["previous", -1], ["next", 1]]) {
  byId(id).addEventListener("click", () => {
    page += step;
    showPage();
  });
}
showPage();

byId("theme").addEventListener("click", () => {
  const style = document.documentElement.style;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  style.colorScheme = (style.colorScheme || system) === "dark" ? "light" : "dark";
});
