// One labeller's choices. Each has a storage key of its own, so no tab can write over what another has added.

// The same rule as `plain_spelling` in the reader.
function plainName(name) {
  const folded = [...name.normalize("NFKC")].map((letter) => data.folds[letter] ?? letter.toLowerCase());
  return folded.join("").trim().replace(/\s+/g, " ").replace(/^\+?0*([1-9][0-9]*|0)(?:[.,]0*)?$/, "$1");
}

function tidyName(typed) {
  return typed.replace(/[\p{Cc}\p{Cs}\u200b\ufeff]/gu, "").normalize("NFC").trim().replace(/\s+/g, " ");
}

function hashOf(text, start = 1) {
  return [...text].reduce((sum, letter) => Math.imul(sum ^ letter.codePointAt(0), 2654435761) >>> 0, start);
}

function stored(action) {
  try {
    return action(localStorage);
  } catch {
    byId("no-storage").hidden = false;
  }
}

class Labeller {
  // By pair: the label, or null once it is undone; when that was; and when the pair was last in a saved file.
  choices = new Map();

  constructor(name) {
    this.key = plainName(name);
    this.prefix = `pdmbrl/${data.queries}/${JSON.stringify(this.key)}/`;
    this.name = stored((storage) => storage.getItem(`${this.prefix}name`)) ?? name;
    stored((storage) => storage.setItem(`${this.prefix}name`, this.name));
    this.refresh();
  }

  refresh() {
    stored((storage) => Object.keys(storage).forEach((key) => this.take(key, storage.getItem(key))));
  }

  take(key, text) {
    const pair = key?.startsWith(this.prefix) ? Number(key.slice(this.prefix.length)) : NaN;
    if (!Number.isInteger(pair) || text === null) return;
    const theirs = JSON.parse(text), ours = this.choices.get(pair) ?? theirs;
    const newer = theirs.time >= ours.time ? theirs : ours;
    this.choices.set(pair, { ...newer, saved: Math.max(theirs.saved, ours.saved) });
  }

  keep(pair, choice) {
    this.choices.set(pair, choice);
    stored((storage) => storage.setItem(this.prefix + pair, JSON.stringify(choice)));
  }

  choose(pair, label) {
    stored((storage) => this.take(this.prefix + pair, storage.getItem(this.prefix + pair)));
    const earlier = this.choices.get(pair) ?? { time: 0, saved: 0 };
    // Later than the choice that it replaces, even if the clock has been put back.
    this.keep(pair, { label, time: Math.max(Date.now(), earlier.time + 1), saved: earlier.saved });
  }

  labelOf(pair) {
    return this.choices.get(pair)?.label ?? null;
  }

  // An undone label is listed only if a saved file holds it, which the next one must then overrule.
  get listed() {
    return [...this.choices].filter(([, choice]) => choice.label !== null || choice.saved);
  }

  get unsaved() {
    return this.listed.filter(([, choice]) => choice.saved < choice.time).length;
  }

  // The name of the last file that the browser was asked for. No page can learn whether it arrived.
  get file() {
    return stored((storage) => storage.getItem(`${this.prefix}file`)) ?? this.lastFile;
  }

  get text() {
    return this.listed.map(([pair, { label, time }]) =>
      JSON.stringify({ queries: data.queries, pair, label, user: this.name, chosen_at: time }) + "\n").join("");
  }

  save() {
    this.refresh();
    const letters = [...this.key.replace(/[^\p{L}\p{N}]+/gu, "_")].slice(0, 30).join("");
    const id = [1, 2].map((start) => hashOf(this.key, start).toString(36)).join("");
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([this.text], { type: "application/jsonl" }));
    // No two names and no two saves share a file's name.
    link.download = this.lastFile = `labels-${letters}-${id}-${Date.now()}.jsonl`;
    link.click();
    stored((storage) => storage.setItem(`${this.prefix}file`, this.lastFile));
    for (const [pair, choice] of this.listed) this.keep(pair, { ...choice, saved: choice.time });
  }
}
