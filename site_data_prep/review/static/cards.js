// The cards, a page at a time. Users' text reaches the page through textContent only.
"use strict";
const PAGE_SIZE = 60;
const cards = new Map();
let shown = [];
let page = 1;

function isDoubtful(item) {
  const { reason, doubts } = outcomeOf(item);
  return Boolean(item.crop) && (Boolean(reason) || doubts.some((doubt) => !doubt.accepted));
}

const isLeftToCheck = (item) => decisionOn(item)?.action !== "exclude" && isDoubtful(item);

const FILTERS = {
  "Everything": () => true,
  "Left to check": isLeftToCheck,
  "Doubtful": (item) => item.crop?.reason || item.crop?.doubts.length || item.doubts?.length,
  "Kept": (item) => item.image,
  "Left out": (item) => !item.image,
  "Corrected": decisionOn,
};
const DECISIONS = { crop: "Box drawn by hand", exclude: "Excluded", accept: "Accepted" };

function act(item, action) {
  const change = (changes) => (decide(item, changes), showDecisions());
  const last = decisionOn(item)?.action;
  const toEdit = { ...item, ...outcomeOf(item), title: item.source, automatic: !decisionOn(item)?.box };
  if (action === "draw") openEditor(toEdit, (place) => change({ ...place, action: last === "accept" ? last : "crop" }));
  else if (action === "undo") change(last === "crop" ? { box: null } : { action: "crop" });
  else if (action === "accept") change({ action, doubts: outcomeOf(item).doubts.map((doubt) => doubt.key) });
  else if (action) change({ action });
}

function makeCard(item) {
  const card = byId("card").content.firstElementChild.cloneNode(true);
  const part = (selector) => card.querySelector(selector);
  part("h2").textContent = item.source;
  if (item.image) part(".facts").textContent = `Label: ${item.label || "none"} · Patient: ${item.patient}`;
  // The second half of a double click is no decision.
  part(".actions").onclick = ({ target, detail }) => detail > 1 || act(item, target.dataset.action);
  if (item.mark === undefined) part(".actions").remove();
  cards.set(item, card);
  if (!item.preview) {
    part(".pictures").remove();
    return card;
  }
  part(".preview").src = item.preview;
  part(".preview").onload = () => showDecision(card, item);
  part(".frame").style.width = 100 * Math.min(item.size[0] / item.size[1], 1) + "%";
  part(".frame").style.aspectRatio = item.size.join("/");
  if (item.image) part(".crop").src = item.image;
  return card;
}

// The sentences under a photograph, each {text, accepted}.
function notesOn(item) {
  const { reason, doubts } = outcomeOf(item);
  if (item.crop || reason) return [...(reason ? [{ text: reason }] : []), ...doubts];
  const isExcluded = decisionOn(item)?.action === "exclude";
  return [{ text: isExcluded ? "Excluded by hand at review." : keeper.willCrop }];
}

function noteElement({ text, accepted }) {
  const element = document.createElement("li");
  element.textContent = text;
  element.title = accepted ? "Accepted" : "";
  element.classList.toggle("accepted", Boolean(accepted));
  return element;
}

function showDecision(card, item) {
  const part = (selector) => card.querySelector(selector);
  part(".notes").replaceChildren(...notesOn(item).map(noteElement));
  if (item.mark === undefined) return;
  const decision = decisionOn(item);
  const pending = isPending(item.source);
  const { place, aperture, reason, doubts, isPrepared } = outcomeOf(item);
  const hasOpenDoubt = doubts.some((doubt) => !doubt.accepted);
  card.classList.toggle("doubtful", isLeftToCheck(item));
  card.classList.toggle("excluded", decision?.action === "exclude");
  const isPartly = decision?.action === "accept" && hasOpenDoubt;
  const words = isPartly ? "Accepted in part" : DECISIONS[decision?.action] ?? (pending ? "Undone" : "");
  part(".decision").textContent = words + (pending ? keeper.pending : "");
  // Buttons are disabled and never hidden, so that none moves under the pointer.
  const usable = {
    draw: item.preview,
    accept: place?.box && (hasOpenDoubt || (doubts.length && decision?.action === "exclude")),
    exclude: decision?.action !== "exclude",
    undo: decision,
  };
  for (const [action, fine] of Object.entries(usable)) part(`[data-action=${action}]`).disabled = !fine;
  if (!item.preview) return;
  placeBox(part(".frame"), place, item.size);
  const picture = reason ? ".no-crop" : isPrepared && item.image ? ".crop" : "canvas";
  for (const each of [".no-crop", ".crop", "canvas"]) part(each).hidden = each !== picture;
  if (picture === "canvas") paintCrop(part("canvas"), part(".preview"), item, place, aperture);
}

function showDecisions() {
  cards.forEach(showDecision);
  const count = (test) => data.items.filter(test).length.toLocaleString("en");
  keeper.show();
  byId("left").textContent = `Left to check: ${count(isLeftToCheck)}`;
  for (const option of byId("filter").options) option.textContent = `${option.value} (${count(FILTERS[option.value])})`;
}

function setPage(wanted) {
  const pages = Math.max(Math.ceil(shown.length / PAGE_SIZE), 1);
  page = Math.min(Math.max(Math.trunc(wanted) || 1, 1), pages);
  byId("page").value = page;
  byId("pages").textContent = "of " + pages;
  byId("previous").disabled = page === 1;
  byId("next").disabled = page === pages;
}

function turnTo(wanted) {
  setPage(wanted);
  cards.clear();
  byId("cards").replaceChildren(...shown.slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE).map(makeCard));
  if (!shown.length) byId("cards").textContent = "Nothing to show.";
  showDecisions();
  window.scrollTo(0, 0);
}

// Text without what typing or pasting may change: case, accents, spacing, quotes and the kind of slash.
function plain(text) {
  const bare = text.normalize("NFKD").replace(/\p{M}|"/gu, "").toLowerCase();
  return bare.replace(/\\+/g, "/").replace(/\s+/g, " ").trim();
}

// A search looks everywhere, whatever the filter says. A file's whole path on the disk finds it too.
function applyFilter() {
  const wanted = plain(byId("search").value);
  const words = (item) => [item.source, item.patient ?? "", ...notesOn(item).map((note) => note.text)];
  const mentions = (item) => (item.searched ??= plain(words(item).join(" | "))).includes(wanted);
  const endsPath = (item) => wanted.endsWith("/" + plain(item.source));
  shown = data.items.filter(wanted ? mentions : FILTERS[byId("filter").value]);
  if (wanted && !shown.length) shown = data.items.filter(endsPath);
  turnTo(1);
}

byId("filter").append(...Object.keys(FILTERS).map((name) => new Option(name, name)));
byId("filter").onchange = () => ((byId("search").value = ""), applyFilter());
byId("search").oninput = applyFilter;
byId("previous").onclick = () => turnTo(page - 1);
byId("next").onclick = () => turnTo(page + 1);
byId("page").onchange = () => turnTo(byId("page").valueAsNumber);
