const NODES_AT_FIRST = 20;
const SILENCE_MINUTES = 3;
// What a search may call each field of a node.
const FIELD_BY_NAME = new Map(Object.entries({
  outcome: "outcome", path: "path", prefill: "path", "prefill path": "path",
  decode: "decode", "decode path": "decode", wave: "wave", patch: "patch",
}));
const NEEDS_NO_NAME = ["patch", "path", "outcome"];
// These are in the text of other nodes too, so they mean a field even where no node has them in it.
const ALWAYS_MEANT = { path: ["triton", "fallback", "mixed", "not checked"], outcome: ["faster", "slower", "not proven"] };

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);
const folded = (text) => text.toLowerCase().replaceAll("_", " ");
const search = byId("search");
const selects = all(".filters select");
const nodes = all(".node");
const fields = new Map(nodes.map((node) => [node, JSON.parse(node.dataset.fields)]));
const nameOf = (node) => folded(node.querySelector("b").textContent);
const belowTheNodes = byId("nodes").nextSibling;
const phrases = knownPhrases();
const texts = new Map();
let listsEveryNode = false;
let openedBySearch = null;

function says(element, word) {
  if (!texts.has(element)) texts.set(element, folded(element.textContent));
  return texts.get(element).includes(word);
}

// Return the [field, value] that each of the page's own phrases stands for, such as "rolled back" or "decode triton".
function knownPhrases() {
  const valuesOf = (field) =>
    new Set([...(ALWAYS_MEANT[field] ?? []), ...nodes.flatMap((node) => fields.get(node)[field].map(folded))]);
  const known = new Map();
  for (const [name, field] of FIELD_BY_NAME) {
    for (const value of valuesOf(field)) known.set(`${name} ${value}`, [field, value]);
  }
  for (const field of NEEDS_NO_NAME) {
    for (const value of valuesOf(field)) known.set(value, [field, value]);
  }
  return known;
}

// Return the [field, value] with which the words begin, and how many of them that takes.
function leadingPair(words) {
  for (let length = words.length; length > 0; length--) {
    const pair = phrases.get(words.slice(0, length).join(" ").replace(": ", " "));
    if (pair) return { pair, length };
  }
  const [first, second] = words;
  if (first === "wave" && /^\d+$/.test(second)) return { pair: ["wave", second], length: 2 };
  const field = first.endsWith(":") && FIELD_BY_NAME.get(first.slice(0, -1));
  return field ? { pair: second && [field, second], length: 2 } : null;
}

// Return the [field, value] pairs that a search names, and the words that it seeks in any text.
function parse(typed) {
  const whole = folded(typed).replace(/\s+/g, " ");
  if (nodes.some((node) => nameOf(node) === whole)) return { pairs: [], words: [whole] };
  const spaced = typed.replace(/\b(outcome|path|prefill|decode|wave|patch):/gi, "$1: ");
  const rest = spaced.split(/\s+/).filter(Boolean).map(folded);
  const pairs = [];
  const words = [];
  while (rest.length) {
    const leading = leadingPair(rest);
    if (leading?.pair) pairs.push(leading.pair);
    if (leading) rest.splice(0, leading.length);
    else words.push(rest.shift());
  }
  const quotesThePage = words.length > 0 && nodes.some((node) => says(node, whole));
  return quotesThePage ? { pairs: [], words: [whole] } : { pairs, words };
}

// Return the nodes that the words name: the one with exactly that name, or else those that have them in theirs.
function named(candidates, words) {
  if (!words.length) return [];
  const exactly = candidates.filter((node) => nameOf(node) === words.join(" "));
  return exactly.length ? exactly : candidates.filter((node) => words.every((word) => nameOf(node).includes(word)));
}

// Say in a node's line which of its closed parts have the words.
function tellWhere(node, words) {
  const note = node.querySelector(".where");
  note.textContent = "";
  const inside = words.filter((word) => !says(node.firstElementChild, word));
  const parts = inside.length ? all(".panel", node).filter((part) => inside.some((word) => says(part, word))) : [];
  if (parts.length) note.textContent = `Found under ${parts.map((part) => part.querySelector("h3").textContent).join(", ")}`;
}

function listNodes(matches, words) {
  const places = new Map(matches.map((node, place) => [node, place]));
  for (const node of nodes) {
    node.hidden = !places.has(node);
    node.classList.toggle("beyond", !listsEveryNode && places.get(node) >= NODES_AT_FIRST);
    if (!node.hidden) tellWhere(node, words);
  }
  byId("none").hidden = matches.length > 0;
  byId("all").hidden = listsEveryNode || matches.length <= NODES_AT_FIRST;
  byId("all").textContent = `Show all ${matches.length}`;
}

// Leave in the other sections what has the words, and what concerns the chosen nodes if the search chooses any.
function filterSections(words, chosen) {
  const links = new Set(chosen?.map((node) => `#${node.id}`));
  const waves = new Set(chosen?.flatMap((node) => fields.get(node).wave));
  const concernsThem = (item) => waves.has(item.dataset.wave) || all("a", item).some((link) => links.has(link.hash));
  for (const item of all(".item")) {
    const isBesideThePoint = chosen && (item.matches(".whole-fleet") || !concernsThem(item));
    item.hidden = Boolean(isBesideThePoint) || !words.every((word) => says(item, word));
  }
  for (const section of all("section:not(#nodes)")) section.hidden = !section.querySelector(".item:not([hidden])");
}

// A search puts its nodes first, and opens the only one.
function bringForward(matches, isSearching) {
  const section = byId("nodes");
  const isFirst = byId("found").nextElementSibling === section;
  if (isSearching && matches.length && !isFirst) byId("found").after(section);
  if (!(isSearching && matches.length) && section.nextSibling !== belowTheNodes) belowTheNodes.before(section);
  const only = isSearching && matches.length === 1 ? matches[0] : null;
  if (only === openedBySearch) return;
  if (openedBySearch) openedBySearch.open = false;
  if (only) only.open = true;
  openedBySearch = only;
}

function filter() {
  const typed = search.value.trim();
  const { pairs, words } = parse(typed);
  const selected = selects.filter((select) => select.value).map((select) => [select.name, folded(select.value)]);
  const has = (node, [field, value]) => fields.get(node)[field].some((own) => folded(own) === value);
  const fitting = nodes.filter((node) => [...selected, ...pairs].every((pair) => has(node, pair)));
  const byName = named(fitting, words);
  const matches = byName.length ? byName : fitting.filter((node) => words.every((word) => says(node, word)));
  listNodes(matches, words);
  // The selects stand under other sections, and would move from under the pointer if they changed those.
  if (byName.length) filterSections([], byName);
  else filterSections(words, pairs.length ? fitting : null);
  bringForward(matches, Boolean(typed));
  const count = `${matches.length} of ${nodes.length}`;
  byId("shown").textContent = typed || selected.length ? count : nodes.length;
  byId("found").textContent = typed ? `Nodes that match: ${count}` : "";
}

function reveal(hash) {
  const node = nodes.find((candidate) => `#${candidate.id}` === hash);
  if (!node) return;
  node.hidden = false;
  node.classList.remove("beyond");
  node.open = true;
  node.scrollIntoView();
  node.firstElementChild.focus({ preventScroll: true });
}

async function copy(button) {
  const code = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    // A page that is served over plain HTTP has no navigator.clipboard.
    getSelection().selectAllChildren(code);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

function followRun(notice) {
  const minutes = Math.floor((Date.now() / 1000 - notice.dataset.written) / 60);
  if (minutes >= SILENCE_MINUTES) {
    notice.classList.add("bad");
    notice.textContent = `No sign of life for ${minutes} minutes. Unless this page is a copy, the run was probably ` +
      "interrupted, and the nodes in progress may be out of service. Run the same command again to resume.";
    document.querySelector("h1").className = "bad";
    document.querySelector("h1").textContent = "The run was probably interrupted";
  }
  const isBeingRead = () => [search, ...selects].some((control) => control.value) || all("details[open]").length > 0;
  setInterval(() => {
    if (!isBeingRead()) location.reload();
  }, 15000);
}

function followAddress() {
  filter();
  reveal(location.hash);
}

for (const control of [search, ...selects]) control.addEventListener("input", filter);
search.addEventListener("keydown", (event) => {
  if (event.key !== "Enter") return;
  event.preventDefault(); // or the same stroke would close the node
  nodes.find((node) => !node.hidden)?.firstElementChild.focus();
});
byId("all").addEventListener("click", () => {
  const firstNew = document.querySelector(".node.beyond");
  listsEveryNode = true;
  filter();
  firstNew?.firstElementChild.focus();
});
addEventListener("click", (event) => {
  if (event.target.matches(".copy")) copy(event.target);
  if (event.target.matches("a") && event.target.hash === location.hash) reveal(location.hash);
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, select")) return;
  event.preventDefault();
  search.focus();
});
// On Back, the browser fills in the search and the selects after this script has run, and tells of no input.
addEventListener("pageshow", () => setTimeout(followAddress));
addEventListener("hashchange", followAddress);
followAddress();
if (byId("live")) followRun(byId("live"));
