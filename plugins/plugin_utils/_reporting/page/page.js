const filter = document.getElementById("filter");
const nodes = [...document.querySelectorAll(".node")];

function applyFilter() {
  const words = filter.value.toLowerCase().split(/\s+/);
  for (const node of nodes) {
    const line = [...node.firstChild.children].map((cell) => cell.textContent).join(" ").toLowerCase();
    node.hidden = !words.every((word) => line.includes(word));
  }
  document.getElementById("shown").textContent = `${nodes.filter((node) => !node.hidden).length} of ${nodes.length}`;
}

function openLinkedNode() {
  const node = nodes.find((each) => `#${each.id}` === location.hash);
  if (!node) return;
  if (node.hidden) {
    filter.value = "";
    applyFilter();
  }
  node.open = true;
  node.scrollIntoView();
}

filter.addEventListener("input", applyFilter);
addEventListener("hashchange", openLinkedNode);
openLinkedNode();
