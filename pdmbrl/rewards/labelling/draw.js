// A pair as animations and plots. Every name goes in as text, never as markup.

const MOST_LANES = 8, SHORTEST_LOOP = 2500, REST = 700;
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

function numberPlot(label, levels, [low, high]) {
  const width = Math.max(1, data.longest - 1), zero = 255 * high / (high - low);
  const points = levels.map((level, step) => `${step},${255 - level}`);
  const shapes = [shape("polyline", { points: [points[0], ...points].join(" ") })];
  if (low < 0 && high > 0) shapes.unshift(shape("line", { class: "zero", x1: 0, x2: width, y1: zero, y2: zero }));
  return panel(label, `0 -8 ${width} 271`, shapes, [low, high]);
}

function categoryPlot(label, levels, names) {
  if (names.length > MOST_LANES) {
    return element("div", { className: "plot", textContent: levels.map((level) => names[level]).join(" → ") });
  }
  const marks = levels.map((level, step) => {
    const y = names.length - level - 0.25;
    return shape("line", { class: "taken", x1: step + 0.08, x2: step + 0.92, y1: y, y2: y });
  });
  const spoken = `${label}: ${levels.map((level) => names[level]).join(", ")}`;
  return panel(spoken, `0 0 ${data.longest} ${names.length}`, marks, names, "lanes");
}

function drawPlots(pair) {
  byId("plots").replaceChildren(...pair.plots.flatMap(([column, axis, packed]) => {
    const name = data.names[column], plot = typeof axis[0] === "string" ? categoryPlot : numberPlot;
    const sides = unpacked(packed, pair.lengths).map((levels, side) => plot(`${name} of ${"AB"[side]}`, levels, axis));
    const title = element("h3", {}, element("bdi", { textContent: name }), column < data.observations ? "" : " (action)");
    return [title, element("div", { className: "two" }, ...sides)];
  }));
  const shown = pair.plots.length < data.names.length ? `The ${pair.plots.length} of ${data.names.length} columns that differ most` : "All columns, the most different first";
  byId("caption").textContent = `${shown}. Time runs to the right, over ${data.longest} steps. A and B share each axis.`;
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
  pair.lengths.forEach((length, side) => {
    const ending = length < data.longest ? `: ends after ${length} step${length > 1 ? "s" : ""}` : "";
    byId("sides").children[side].textContent = "AB"[side] + ending;
  });
  drawPlots(pair);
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
