"use strict";
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const parsed = new Promise((done) => document.addEventListener("DOMContentLoaded", done));

async function unpack(number) {
  await parsed;
  const bytes = Uint8Array.from(atob(document.getElementById(`figure-${number}`).textContent), (c) => c.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

function explain(shape) {
  const figure = shape.closest("figure");
  all(".chosen", figure).forEach((each) => each.classList.remove("chosen"));
  shape.classList.add("chosen");
  figure.querySelector("output").textContent = shape.querySelector("title").textContent;
}

function centre(node) {
  const pane = node.closest(".pane"), outer = pane.getBoundingClientRect(), inner = node.getBoundingClientRect();
  pane.scrollBy(inner.x + inner.width / 2 - outer.x - outer.width / 2, inner.y + inner.height / 2 - outer.y - outer.height / 2);
}

async function prepare(variant) {
  if (!variant.open || variant.dataset.prepared) return;
  variant.dataset.prepared = "begun";
  await Promise.all(all("[data-figure]", variant).map(async (slot) => (slot.innerHTML = await unpack(slot.dataset.figure))));
  const pane = variant.querySelector(".pane");
  if (pane) {
    centre(pane.querySelector("g[data-cause]") ?? pane.querySelector("g"));
    for (const button of all("button", variant)) button.hidden = !pane.querySelector(`[data-cause="${button.dataset.cause}"]`);
  }
  variant.dataset.prepared = "done";
}

function reveal(id) {
  const variant = document.getElementById(id);
  if (variant?.matches(".variant")) variant.open = true;
}

function filter() {
  const words = document.getElementById("words").value.toLowerCase().split(/\s+/);
  const onlyWrong = document.getElementById("wrong").checked;
  for (const each of all("[data-name]")) {
    const name = each.dataset.name.toLowerCase();
    each.hidden = !words.every((word) => name.includes(word)) || (onlyWrong && !("wrong" in each.dataset));
  }
  for (const row of all(".matrix tbody tr")) row.hidden = !row.querySelector(".card:not([hidden])");
}

document.addEventListener("click", (event) => {
  const within = (selector) => event.target.closest(selector);
  let found;
  if ((found = within(".card"))) {
    reveal(found.hash.slice(1));
  } else if ((found = within("button[data-cause]"))) {
    const nodes = all(`g[data-cause="${found.dataset.cause}"]`, within(".placement"));
    const next = nodes[(nodes.findIndex((each) => each.matches(".chosen")) + 1) % nodes.length];
    next.closest("figure").scrollIntoView({ block: "nearest" });
    centre(next);
    explain(next);
  } else if ((found = within(".graph .strip"))) {
    const nodes = all(".pane g:not(.edge)", within("figure")), box = found.getBoundingClientRect();
    const node = nodes[Math.floor(((event.clientX - box.x) / box.width) * nodes.length)] ?? nodes.at(-1);
    if (node) [centre, explain].forEach((step) => step(node));
  } else if ((found = within(".pane g, .chart rect"))) {
    explain(found);
  } else if ((found = within(".samples:not(.small) .picture"))) {
    found.closest("figure").classList.toggle("enlarged");
    found.scrollIntoView({ block: "nearest" });
  }
});
document.addEventListener("toggle", (event) => prepare(event.target), true);
document.addEventListener("input", filter);
addEventListener("hashchange", () => reveal(location.hash.slice(1)));
all(".filter").forEach((each) => (each.hidden = false));
reveal(location.hash.slice(1));
all(".variant[open]").forEach(prepare);
