const NODES_AT_FIRST = 20;
const SILENCE_MINUTES = 3;
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);
const search = byId("search");
const selects = all(".filters select");
const nodes = all(".node");
const fields = new Map(nodes.map((node) => [node, JSON.parse(node.dataset.fields)]));
const texts = new Map();
let everyNode = false;

const folded = (value) => value.toLowerCase().replaceAll("_", " ");
function says(element, word) {
  if (!texts.has(element)) texts.set(element, folded(element.textContent));
  return texts.get(element).includes(word);
}

// Words to look for, and [field, value] pairs. A path or an outcome needs no field's name: "triton" is in the text of
// every fallback node too.
function query() {
  const pairs = selects.filter((each) => each.value).map((each) => [each.name, folded(each.value)]);
  const known = (name) => [...selects.find((each) => each.name === name).options].map((each) => folded(each.value));
  const bare = (word) =>
    ["triton", "fallback", "mixed"].includes(word) ? "path" : known("outcome").includes(word) && "outcome";
  const typed = search.value.trim().replace(/\b(outcome|path|wave|patch):\s+/gi, "$1:");
  const whole = folded(typed).replace(/^outcome:/, "");
  if (whole && bare(whole) === "outcome") return { words: [], pairs: [...pairs, ["outcome", whole]] };
  const words = [];
  for (const word of typed.split(/\s+/).filter(Boolean).map(folded)) {
    const named = word.match(/^(outcome|path|wave|patch):(.*)/);
    if (named) pairs.push(...(named[2] ? [named.slice(1)] : []));
    else if (bare(word)) pairs.push([bare(word), word]);
    else words.push(word);
  }
  return { words, pairs };
}

function filter() {
  const { words, pairs } = query();
  const narrowed = words.length + pairs.length > 0;
  const fitting = nodes.filter((node) =>
    pairs.every(([name, value]) => fields.get(node)[name].some((each) => folded(each) === value)));
  const found = fitting.filter((node) => words.every((word) => says(node, word)));
  const shown = new Set(everyNode ? found : found.slice(0, NODES_AT_FIRST));
  for (const node of nodes) {
    node.hidden = !shown.has(node);
    const inside = node.hidden ? [] : words.filter((word) => !says(node.firstElementChild, word));
    const panels = inside.length ? all(".panel", node).filter((each) => inside.some((word) => says(each, word))) : [];
    if (panels.length) node.dataset.found = `Found under ${panels.map((each) => each.firstChild.textContent).join(", ")}`;
    else delete node.dataset.found;
  }
  // The selects stand under other sections, and would move from under the pointer if those changed.
  const links = new Set(fitting.map((node) => `#${node.id}`));
  const waves = new Set(fitting.flatMap((node) => fields.get(node).wave));
  const typedPairs = pairs.length > selects.filter((each) => each.value).length;
  const concerns = (item) => waves.has(item.dataset.wave) || all("a", item).some((link) => links.has(link.hash));
  for (const item of all(".item")) {
    item.hidden = !words.every((word) => says(item, word)) || (typedPairs && !concerns(item));
  }
  for (const section of all("section:not(#nodes)")) section.hidden = !section.querySelector(".item:not([hidden])");
  const count = `${found.length} of ${nodes.length}`;
  byId("shown").textContent = narrowed ? count : nodes.length;
  byId("found").textContent = search.value.trim() ? `Nodes that match: ${count}` : "";
  byId("none").hidden = found.length > 0;
  byId("all").hidden = shown.size === found.length;
  byId("all").textContent = `Show all ${found.length}`;
}

function reveal(hash) {
  const node = nodes.find((each) => `#${each.id}` === hash);
  if (!node) return;
  node.hidden = false;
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
  const reading = () => search.value || selects.some((each) => each.value) || document.querySelector("details[open]");
  setInterval(() => reading() || location.reload(), 15000);
}

for (const control of [search, ...selects]) control.addEventListener("input", filter);
byId("all").addEventListener("click", () => {
  const before = nodes.filter((node) => node.hidden);
  everyNode = true;
  filter();
  before.find((node) => !node.hidden)?.firstElementChild.focus();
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
addEventListener("hashchange", () => reveal(location.hash));
filter();
reveal(location.hash);
if (byId("live")) followRun(byId("live"));
