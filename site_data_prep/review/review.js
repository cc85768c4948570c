// The cards, a page at a time. Users' text reaches the page through textContent only.
const PAGE_SIZE = 60;
const cards = new Map();
let shown = [];
let page = 1;

// A box answers only doubts about the crop.
function isLeftToCheck(item) {
  const decision = decisionOn(item);
  return Boolean(item.doubtful) && (!decision || (decision.action === "crop" && !item.boxSuffices));
}

const FILTERS = {
  "Everything, doubtful first": () => true,
  "Left to check": isLeftToCheck,
  "Doubtful": (item) => item.doubtful,
  "Kept": (item) => item.image,
  "Left out": (item) => !item.image,
  "Corrected": decisionOn,
};
const DECISIONS = { crop: "Box drawn by hand", exclude: "Excluded", accept: "Accepted" };

function act(item, action) {
  const change = (changes) => (decide(item, changes), showDecisions());
  const last = decisionOn(item)?.action;
  if (action === "draw") openEditor(item, (place) => change({ ...place, action: last === "accept" ? last : "crop" }));
  else if (action === "undo") change(last === "crop" ? { box: null } : { action: "crop" });
  else if (action) change({ action });
}

function makeCard(item) {
  const card = byId("card").content.firstElementChild.cloneNode(true);
  const part = (selector) => card.querySelector(selector);
  part("h2").textContent = item.source;
  if (item.image) part(".facts").textContent = `Label: ${item.label || "none"} · Patient: ${item.patient}`;
  for (const note of item.notes) part(".notes").appendChild(document.createElement("li")).textContent = note;
  // The second half of a double click is no decision.
  part(".actions").onclick = ({ target, detail }) => detail > 1 || act(item, target.dataset.action);
  if (item.mark === undefined) part(".actions").remove();
  else cards.set(item, card);
  if (!item.preview) {
    part(".pictures").remove();
    return card;
  }
  part(".preview").src = item.preview;
  part(".preview").onload = () => showDecision(card, item);
  part(".frame").style.width = 100 * Math.min(item.size[0] / item.size[1], 1) + "%";
  part(".frame").style.aspectRatio = item.size.join("/");
  part(item.image ? ".no-crop" : ".crop").remove();
  if (item.image) part(".crop").src = item.image;
  return card;
}

function showDecision(card, item) {
  const part = (selector) => card.querySelector(selector);
  const decision = decisionOn(item);
  const pending = isPending(item.source);
  card.classList.toggle("doubtful", isLeftToCheck(item));
  card.classList.toggle("excluded", decision?.action === "exclude");
  const words = DECISIONS[decision?.action] ?? (pending ? "Undone" : "");
  part(".decision").textContent = words + (pending ? ", from the next prepare" : "");
  // Buttons are disabled and never hidden, so that none moves under the pointer.
  const usable = {
    draw: item.preview,
    accept: item.doubtful && (item.box || decision?.box) && decision?.action !== "accept",
    exclude: decision?.action !== "exclude",
    undo: decision,
  };
  for (const [action, fine] of Object.entries(usable)) part(`[data-action=${action}]`).disabled = !fine;
  if (!item.preview) return;
  placeBox(part(".frame"), decision?.box ? decision : item, item.size);
  part("canvas").hidden = !(pending && decision?.box);
  part(".crop, .no-crop").hidden = !part("canvas").hidden;
  if (!part("canvas").hidden) paintCrop(part("canvas"), part(".preview"), item, decision);
}

function showDecisions() {
  cards.forEach(showDecision);
  const count = (test) => data.items.filter(test).length.toLocaleString("en");
  const changed = [...draft.keys()].filter((source) => isPending(source) || isUnsaved(source));
  const state = changed.some(isUnsaved) ? "not saved yet" : "saved";
  byId("unsaved").textContent = changed.length ? `Changes: ${changed.length}, ${state}` : "";
  byId("left").textContent = `Left to check: ${count(isLeftToCheck)}`;
  for (const option of byId("filter").options) option.textContent = `${option.value} (${count(FILTERS[option.value])})`;
}

function turnTo(wanted) {
  const pages = Math.max(Math.ceil(shown.length / PAGE_SIZE), 1);
  page = Math.min(Math.max(Math.trunc(wanted) || 1, 1), pages);
  byId("page").value = page;
  byId("pages").textContent = "of " + pages;
  byId("previous").disabled = page === 1;
  byId("next").disabled = page === pages;
  cards.clear();
  byId("cards").replaceChildren(...shown.slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE).map(makeCard));
  if (!shown.length) byId("cards").textContent = "Nothing to show.";
  showDecisions();
  window.scrollTo(0, 0);
}

// A search looks everywhere, whatever the filter says.
function applyFilter() {
  const wanted = byId("search").value.trim().toLowerCase();
  const mentions = (item) => [item.source, item.patient, ...item.notes].join("\n").toLowerCase().includes(wanted);
  shown = data.items.filter(wanted ? mentions : FILTERS[byId("filter").value]);
  turnTo(1);
}

window.onbeforeunload = (event) => {
  if ([...draft.keys()].some(isUnsaved)) event.preventDefault();
};
window.onstorage = () => (readDraft(), showDecisions());
byId("save").onclick = () => (saveCorrections(), showDecisions());
byId("filter").append(...Object.keys(FILTERS).map((name) => new Option(name, name)));
byId("filter").onchange = () => ((byId("search").value = ""), applyFilter());
byId("search").oninput = applyFilter;
byId("previous").onclick = () => turnTo(page - 1);
byId("next").onclick = () => turnTo(page + 1);
byId("page").onchange = () => turnTo(byId("page").valueAsNumber);
// This drops from the browser what `prepare` has applied, and the names of photographs that have gone.
changeDraft(() => {});
applyFilter();
