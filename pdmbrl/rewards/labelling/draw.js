// A pair as animations and plots, or as tables. Every name goes in as text, never as markup.

const MOST_LANES = 8, MOST_DOTS = 25, SHORTEST_LOOP = 2500, REST = 700;
const player = { pair: null, began: 0, isPaused: matchMedia("(prefers-reduced-motion: reduce)").matches };

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// The bytes of side a and of side b, for `width` bytes a step.
function unpacked(text, lengths, width = 1) {
  const bytes = Array.from(atob(text), (letter) => letter.charCodeAt(0));
  return [bytes.slice(0, lengths[0] * width), bytes.slice(lengths[0] * width)];
}

function panel(label, viewBox, shapes, axis, kind = "") {
  const picture = shape("svg", { viewBox, preserveAspectRatio: "none", role: "img", "aria-label": label }, ...shapes);
  const labels = axis.map((text) => element("span", { textContent: text }));
  return element("div", { className: "plot" }, picture, element("div", { className: `axis ${kind}` }, ...labels));
}

// In every plot, a step takes one unit of the width, and its mark stands in the middle of that.
function numberPlot(label, levels, [low, high], width) {
  const zero = 255 * high / (high - low), points = levels.map((level, step) => `${step + 0.5},${255 - level}`);
  const shapes = [shape("polyline", { points: points.join(" ") })];
  if (width <= MOST_DOTS || levels.length === 1) shapes.push(shape("path", { class: "dots", d: points.map((point) => `M${point}h0`).join("") }));
  if (low < 0 && high > 0) shapes.unshift(shape("line", { class: "zero", x1: 0, x2: width, y1: zero, y2: zero }));
  return panel(label, `0 -14 ${width} 283`, shapes, [low, high]);
}

function categoryPlot(label, levels, names, width) {
  if (names.length > MOST_LANES) {
    return element("div", { className: "plot", textContent: levels.map((level) => names[level]).join(" → ") });
  }
  const marks = levels.map((level, step) => {
    const y = names.length - level - 0.25;
    return shape("line", { class: "taken", x1: step + 0.08, x2: step + 0.92, y1: y, y2: y });
  });
  const spoken = `${label}: ${levels.map((level) => names[level]).join(", ")}`;
  return panel(spoken, `0 0 ${width} ${names.length}`, marks, names, "lanes");
}

const bdi = (text) => element("bdi", { textContent: text });
const stepsInWords = (count) => `${count} step${count > 1 ? "s" : ""}`;

function drawPlots(pair) {
  const width = Math.max(...pair.lengths);
  byId("plots").replaceChildren(...pair.plots.flatMap(([column, axis, packed]) => {
    const name = data.names[column], plot = typeof axis[0] === "string" ? categoryPlot : numberPlot;
    const sides = unpacked(packed, pair.lengths).map((levels, side) => plot(`${name} of ${"AB"[side]}`, levels, axis, width));
    return [element("h3", {}, bdi(name), column < data.observations ? "" : " (action)"), element("div", { className: "two" }, ...sides)];
  }));
  const shown = pair.plots.length < data.names.length ? `The ${pair.plots.length} of ${data.names.length} columns that differ most` : "All columns, the most different first";
  byId("caption").textContent = `${shown}. Time runs to the right, over ${stepsInWords(width)}. A and B share each axis.`;
}

function tableOf(pair, side) {
  const text = (column, value = "") => bdi(typeof value === "number" ? value.toFixed(data.decimals[column]) : value);
  const isSteady = (column, cells) => cells.every((value) => value === cells[0] || Math.abs(value - cells[0]) < data.wobbles[column] && typeof value === "number");
  // What stays the same on both sides, such as an age, is said once above the rows.
  const isFixed = ([column, ...sides]) => column < data.observations && sides.some((cells) => cells.length > 2) && sides.every((cells) => isSteady(column, cells));
  const moving = pair.table.filter((each) => !isFixed(each)), length = pair.lengths[side];
  const cell = (tag, column, ...children) => element(tag, { className: column < data.observations ? "" : "action" }, ...children);
  const rows = Array.from({ length: Math.max(length, ...moving.map(([, ...sides]) => sides[side].length)) }, (_, step) => element(
    "tr", {}, element("th", { scope: "row", textContent: step < length ? step + 1 : "then" }),
    ...moving.map(([column, ...sides]) => cell("td", column, text(column, sides[side][step]))),
  ));
  const breakable = (name) => element("bdi", {}, ...name.split(/(?<=_)/).flatMap((part) => [part, element("wbr")]));
  const head = element("tr", {}, element("th", { textContent: "Step" }), ...moving.map(([column]) => cell("th", column, breakable(data.names[column]))));
  const fixed = pair.table.filter(isFixed).map(([column, ...sides]) => element("span", {}, bdi(data.names[column]), ": ", text(column, sides[side][0])));
  const table = element("table", {}, element("thead", {}, head), element("tbody", {}, ...rows));
  return element("section", {}, element("h3", { textContent: "AB"[side] }), element("p", {}, ...fixed), element("div", { className: "rows" }, table));
}

function drawTables(pair) {
  byId("plots").replaceChildren(element("div", { className: "two tables" }, tableOf(pair, 0), tableOf(pair, 1)));
  const shown = pair.table.length < data.names.length ? `The ${pair.table.length} of ${data.names.length} columns that differ most. ` : "";
  const expected = pair.outcomes.some(Boolean) ? " For a yes or no, an expected 0.8 is an 80% chance." : "";
  byId("caption").textContent = `${shown}Each row is what was seen, and the action (shaded) that was then taken.${expected}`;
}

function endingOf(pair, side) {
  const steps = stepsInWords(pair.lengths[side]), outcome = pair.outcomes[side];
  if (!pair.ends[side]) return data.scene ? [] : [`Still going after ${steps}.`];
  if (outcome === null) return [`Ends after ${steps}.`];
  return [`Ends after ${steps}.`, element("br"), bdi(data.outcome), ": ", element("strong", { textContent: outcome }), " expected"];
}

function drawScene(pair, side, step) {
  const [left, bottom, size] = pair.scene.view, { widths, ground } = data.scene;
  const now = Math.min(step, pair.lengths[side] - 1), unit = 255 / size;
  const ends = player.points[side].slice(4 * widths.length * now);
  const shapes = widths.map((width, line) => {
    const [x1, y1, x2, y2] = ends.slice(4 * line);
    return shape("line", { x1, y1: 255 - y1, x2, y2: 255 - y2, "stroke-width": width * unit });
  });
  const metres = (pair.scene.travel?.[side][now] ?? 0) / 100, floor = ground ? 255 + bottom * unit : 245;
  if (ground || pair.scene.travel) {
    // The view follows the body, so the marks on the ground move backwards.
    const marks = Array.from({ length: 41 }, (_, mark) => `M${((mark - 20) / 2 - metres % 0.5 - left) * unit} ${floor}l-7 9`);
    shapes.unshift(shape("path", { class: "ground", d: `M-999 ${floor}H999${marks.join("")}` }));
  }
  const direction = metres < 0 ? "back ←" : "forward →";
  const caption = pair.scene.travel ? `${Math.abs(metres).toFixed(2)} m ${direction}` : "";
  const picture = shape("svg", { viewBox: "0 0 255 255", role: "img", "aria-label": `Animation of ${"AB"[side]}` }, ...shapes);
  return element("figure", {}, picture, element("figcaption", { textContent: caption }));
}

function showStep(step) {
  byId("time").value = step;
  byId("scenes").replaceChildren(...[0, 1].map((side) => drawScene(player.pair, side, step)));
}

function pause(isPaused) {
  player.isPaused = isPaused;
  player.began = performance.now() - byId("time").valueAsNumber * stepTime();
  byId("pause").textContent = isPaused ? "Play" : "Pause";
}

function stepTime() {
  return Math.max(1000 * data.scene.seconds, SHORTEST_LOOP / data.longest);
}

function animate() {
  if (player.pair && !player.isPaused) {
    const elapsed = (performance.now() - player.began) % (data.longest * stepTime() + REST);
    const step = Math.min(data.longest - 1, Math.floor(elapsed / stepTime()));
    if (step !== byId("time").valueAsNumber) showStep(step);
  }
  requestAnimationFrame(animate);
}

function drawPair(pair) {
  byId("sides").querySelectorAll("p").forEach((ending, side) => ending.replaceChildren(...endingOf(pair, side)));
  (pair.table ? drawTables : drawPlots)(pair);
  if (!data.scene) return;
  Object.assign(player, { pair, points: unpacked(pair.scene.points, pair.lengths, 4 * data.scene.widths.length) });
  showStep(0);
  pause(player.isPaused);
}

if (data.scene) {
  byId("player").hidden = false;
  byId("time").max = data.longest - 1;
  byId("pace").textContent = `${Math.round(100_000 * data.scene.seconds / stepTime())}% speed`;
  byId("pause").onclick = () => pause(!player.isPaused);
  byId("time").oninput = () => {
    pause(true);
    showStep(byId("time").valueAsNumber);
  };
  animate();
}
