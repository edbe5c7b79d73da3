// Which pair is shown, and what the buttons and keys do.

// A new pair takes no choice this soon, so that a double tap cannot label one that was never seen.
const SETTLING = 350;
const ANSWERS = { 0: "A is better", 0.5: "Equal", 1: "B is better" };
const labellers = new Map();
let labeller, everyPair, order, position, earlier, isJustSaved, settling, lastScroll = -Infinity, isSliderPointedAt = false;

const labelOf = (pair) => labeller.labelOf(pair.number);
const unlabelled = () => everyPair.filter((pair) => labelOf(pair) === null);
const choices = document.querySelectorAll("[data-label]");

function showStatus() {
  const pair = order[position], left = unlabelled().length, unsaved = labeller.unsaved;
  const place = pair ? `Pair ${position + 1} of ${order.length}${order === everyPair ? "" : " skipped"}. ` : "";
  const saving = unsaved ? `, ${unsaved} not yet saved` : "";
  byId("status").textContent = `${place}${data.pairs.length - left} labelled${saving}.`;
  for (const button of choices) {
    button.disabled = !pair || settling !== null;
    button.setAttribute("aria-pressed", Boolean(pair) && labelOf(pair) === Number(button.dataset.label));
  }
  byId("skip").disabled = !pair;
  byId("back").disabled = position === 0;
  byId("undo").disabled = !earlier.length;
  byId("labelled").hidden = !pair || labelOf(pair) === null;
  byId("answer").textContent = pair ? ANSWERS[labelOf(pair)] ?? "" : "";
  byId("all").hidden = order === everyPair;
  byId("download").hidden = Boolean(unsaved) || !labeller.file || (Boolean(pair) && !isJustSaved);
  byId("file").textContent = labeller.file ?? "";
  byId("copy").value = byId("download").hidden ? "" : labeller.text;
  byId("save").disabled = byId("save-all").disabled = !labeller.listed.length;
  byId("end-text").textContent = unsaved
    ? "Save your labels, and send the file to whoever sent you this page."
    : labeller.listed.length ? "Save makes the file again." : "You have labelled none.";
  byId("skipped").hidden = !left;
  byId("skipped").textContent = `Go to the ${left} skipped pair${left > 1 ? "s" : ""}`;
}

function goTo(place) {
  position = place;
  isJustSaved = false;
  const pair = order[position];
  byId("pair").hidden = !pair;
  byId("end").hidden = Boolean(pair);
  byId("plots").dataset.pair = pair?.number ?? "";
  player.pair = null;
  if (pair) drawPair(pair);
  const isScrolling = performance.now() - lastScroll < 100;
  clearTimeout(settling);
  settling = setTimeout(() => {
    settling = null;
    // A scroll that was still under way has carried on into this pair.
    if (isScrolling) byId("view").scrollTop = 0;
    showStatus();
  }, SETTLING);
  // With no button in focus, Space scrolls and a held Enter does nothing.
  byId("view").focus();
  byId("view").scrollTop = 0;
  showStatus();
}

function choose(label) {
  const pair = order[position];
  earlier.push({ order, position, label: labelOf(pair) });
  labeller.choose(pair.number, label);
  goTo(position + (label === null ? 0 : 1));
}

function undo() {
  const last = earlier.pop();
  order = last.order;
  labeller.choose(order[last.position].number, last.label);
  goTo(last.position);
}

function save() {
  labeller.save();
  isJustSaved = true;
  showStatus();
  byId("view").focus();
  byId("view").scrollTop = 0;
}

function logIn(event) {
  event.preventDefault();
  const name = tidyName(byId("user").value), key = plainName(name);
  if (!key) {
    byId("user").value = "";
    byId("user").reportValidity();
    return;
  }
  if (!labellers.has(key)) labellers.set(key, new Labeller(name));
  labeller = labellers.get(key);
  labeller.refresh();
  // Each name starts somewhere else, so that people who stop early do not all label the same pairs.
  const first = Math.floor(hashOf(key) / 2 ** 32 * data.pairs.length);
  order = everyPair = [...data.pairs.slice(first), ...data.pairs.slice(0, first)];
  // Undo goes on through the labels of earlier visits, and withdraws them.
  const timeOf = ({ position }) => labeller.choices.get(order[position].number).time;
  earlier = order.flatMap((pair, position) => (labelOf(pair) === null ? [] : [{ order, position, label: null }]));
  earlier.sort((one, other) => timeOf(one) - timeOf(other));
  byId("name").textContent = labeller.name;
  byId("welcome").hidden = true;
  byId("work").hidden = false;
  goTo(order.findLastIndex((pair) => labelOf(pair) !== null) + 1);
}

function switchLabeller() {
  if (labeller.unsaved && !confirm(`${labeller.name} has labels that are not yet saved. Switch all the same?`)) return;
  clearTimeout(settling);
  labeller = player.pair = null;
  byId("work").hidden = true;
  byId("welcome").hidden = false;
  byId("user").value = "";
  byId("user").focus();
}

const actions = {
  "choose-a": () => choose(0),
  "choose-tie": () => choose(0.5),
  "choose-b": () => choose(1),
  back: () => goTo(position - 1),
  skip: () => goTo(position + 1),
  skipped: () => {
    order = unlabelled();
    goTo(0);
  },
  all: () => {
    const pair = order[position];
    order = everyPair;
    goTo(pair ? order.indexOf(pair) : order.length);
  },
  withdraw: () => choose(null),
  undo,
  save,
  "save-all": save,
  switch: switchLabeller,
};
for (const [id, action] of Object.entries(actions)) {
  // Moving about may be as quick as one likes. For the rest, the second click of a double click counts for nothing.
  const isMove = ["back", "skip", "undo"].includes(id);
  byId(id).onclick = (event) => (isMove || event.detail < 2 ? action() : byId("view").focus());
}
// A click on a button that is at rest would otherwise leave the keys with nothing to scroll.
document.querySelector("footer").onpointerup = () => byId("view").focus();
byId("view").onscroll = () => { lastScroll = performance.now(); };
byId("login").onsubmit = logIn;
byId("copy").onfocus = () => byId("copy").select();
byId("time").onpointerdown = () => { isSliderPointedAt = true; };
byId("time").onblur = () => { isSliderPointedAt = false; };

const shortcuts = { arrowleft: "choose-a", e: "choose-tie", arrowright: "choose-b", backspace: "back", u: "undo", s: "skip", p: "pause" };
document.onkeydown = (event) => {
  if (event.repeat && event.key === "Enter") event.preventDefault();
  const id = shortcuts[event.key?.toLowerCase()], isModified = event.ctrlKey || event.altKey || event.metaKey;
  // The arrows move the slider only for someone who came to it by keyboard.
  const isSliding = event.target === byId("time") && !isSliderPointedAt && event.key.startsWith("Arrow");
  if (!labeller || !id || isModified || isSliding || event.target === byId("copy") || (id === "pause" && !data.scene)) return;
  event.preventDefault();
  if (!event.repeat) byId(id).click();
};
window.onstorage = (event) => {
  for (const each of labellers.values()) each.take(event.key, event.newValue);
  if (labeller) showStatus();
};
window.onbeforeunload = (event) => {
  if ([...labellers.values()].some((each) => each.unsaved)) event.preventDefault();
};
stored((storage) => {
  storage.setItem("pdmbrl", "");
  storage.removeItem("pdmbrl");
});
