// Live updates, and questions before changes. The pages work without this file.
"use strict";

const EVERY = 2000;
const indicator = document.getElementById("live");
const ticks = () => [...document.querySelectorAll("input[name=id]")];
let stopped = false;
let pressing = false;

// Changes only what differs, so scroll, focus and ticks stay. Selected text is left as it is.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (!selected(old)) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const spare = Map.groupBy([...old.childNodes], identity);
  const pairs = [...fresh.childNodes].map((node) => [spare.get(identity(node))?.shift(), node]);
  for (const node of [...spare.values()].flat()) {
    if (!selected(node)) node.remove();
  }
  const kept = new Set(pairs.map(([twin]) => twin));
  let place = old.firstChild;
  for (const [twin, node] of pairs) {
    while (place && !kept.has(place)) place = place.nextSibling;
    if (twin && twin === place) place = place.nextSibling;
    else old.insertBefore(twin ?? node, place);
    if (twin) morph(twin, node);
  }
}

function identity(node) {
  return `${node.nodeName} ${node.getAttribute?.("id") ?? ""}`;
}

function selected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

// Reusing the spaces between rows would move the rows themselves.
function tidy(root) {
  for (const parent of [root, ...root.querySelectorAll("section, form, table, tbody")]) {
    for (const node of [...parent.childNodes]) {
      if (node.nodeType === Node.TEXT_NODE && !node.data.trim()) node.remove();
    }
  }
  return root;
}

function show(state, text) {
  indicator.className = state;
  indicator.textContent = text;
  document.body.classList.toggle("stale", state === "bad");
}

async function refresh() {
  const options = { headers: { "X-Live": "1" }, signal: AbortSignal.timeout(30000) };
  const response = await fetch(location.origin + location.pathname + location.search, options);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!page.getElementById("as-of")) throw new Error("not a page of the dashboard");
  if (stopped || pressing) return;
  // Someone may be reading an item as it finishes.
  if (response.status === 404) return show("warn", "Item is gone");
  for (const id of ["nav", "main"]) {
    morph(tidy(document.getElementById(id)), tidy(page.getElementById(id)));
  }
  document.title = page.title;
  enableButtons();
  show("good", "Live");
}

async function follow() {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, EVERY));
    if (!stopped && !document.hidden) await refresh().catch(() => show("bad", "Offline"));
  }
}

function enableButtons() {
  const none = !ticks().some((box) => box.checked);
  for (const button of document.querySelectorAll("[data-selected]")) button.disabled = none;
}

document.addEventListener("change", ({ target }) => {
  if (target.id === "tick-all") for (const box of ticks()) box.checked = target.checked;
  enableButtons();
});

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.ask;
  if (question && !confirm(question)) event.preventDefault();
});

// Nothing moves in the middle of a click.
document.addEventListener("pointerdown", ({ button, target }) => {
  pressing = button === 0 && !target.closest("select");
});
for (const name of ["pointerup", "pointercancel"]) {
  document.addEventListener(name, () => (pressing = false));
}

const address = new URL(location);
if (address.searchParams.has("did")) {
  for (const name of ["did", "count"]) address.searchParams.delete(name);
  history.replaceState(null, "", address);
}

enableButtons();
if ("live" in document.body.dataset) {
  indicator.hidden = false;
  indicator.addEventListener("click", () => {
    stopped = !stopped;
    show(stopped ? "warn" : "good", stopped ? "Frozen" : "Live");
  });
  show("good", "Live");
  follow();
}
