"use strict";
// Users' text reaches the page through textContent only.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const PAGE_SIZE = 60;
const applied = new Map(data.corrections);
const draftKey = "ocufed-review-" + data.draftKey;
let changes = new Map();
let unsaved = false;
let shown = [];
let page = 1;
let editing = null;

// A hospital's browser may forbid storage. The page then works, but forgets unsaved changes when it closes.
function withStorage(use) {
  try {
    use(window.localStorage);
  } catch (error) {
    console.info("Unsaved changes are not kept:", error);
  }
}

function decisionOn(item) {
  const decision = changes.get(item.source) ?? applied.get(item.source);
  return decision?.action === "reset" ? undefined : decision;
}

const FILTERS = {
  "Everything, doubtful first": () => true,
  "Doubtful": (item) => item.doubtful,
  "Kept": (item) => item.image,
  "Left out": (item) => !item.image,
  "Corrected": decisionOn,
};
const DECISIONS = { crop: "Box drawn by hand", exclude: "Excluded", accept: "Accepted as it is" };

function placeBox(frame, box, [width, height]) {
  const element = frame.querySelector(".box");
  element.hidden = !box;
  if (!box) return;
  const shares = { left: box[0] / width, top: box[1] / height, width: box[2] / width, height: box[3] / height };
  for (const [side, share] of Object.entries(shares)) element.style[side] = 100 * share + "%";
}

function makeCard(item) {
  const card = byId("card").content.firstElementChild.cloneNode(true);
  const part = (selector) => card.querySelector(selector);
  part("h2").textContent = item.source;
  if (item.image) part(".facts").textContent = `Label: ${item.label || "none"} · Patient: ${item.patient}`;
  for (const note of item.notes) part(".notes").appendChild(document.createElement("li")).textContent = note;
  if (!item.preview) {
    part(".pictures").remove();
    part(".actions").remove();
    return card;
  }
  part(".preview").src = item.preview;
  part(".frame").style.width = 100 * Math.min(item.size[0] / item.size[1], 1) + "%";
  part(".frame").style.aspectRatio = item.size.join("/");
  part(item.image ? ".no-crop" : ".crop").remove();
  if (item.image) part(".crop").src = item.image;
  part(".actions").onclick = ({ target }) => {
    if (target.dataset.action === "draw") openEditor(item, card);
    else if (target.dataset.action) decide(item, card, { action: target.dataset.action });
  };
  showDecision(item, card);
  return card;
}

function showDecision(item, card) {
  const decision = decisionOn(item);
  const pending = changes.has(item.source) ? " (takes effect at the next run of prepare)" : "";
  card.classList.toggle("doubtful", Boolean(item.doubtful && !decision));
  card.classList.toggle("excluded", decision?.action === "exclude");
  card.querySelector(".decision").textContent = (DECISIONS[decision?.action] ?? (pending && "Undone")) + pending;
  card.querySelector("[data-action=reset]").hidden = !decision;
  card.querySelector("[data-action=accept]").hidden = !(item.doubtful && item.box && !decision);
  placeBox(card.querySelector(".frame"), decision?.box ?? item.box, item.size);
}

function decide(item, card, decision) {
  if (decision.action === "reset" && !applied.has(item.source)) changes.delete(item.source);
  else changes.set(item.source, decision);
  withStorage((storage) => storage.setItem(draftKey, JSON.stringify([...changes])));
  unsaved = true;
  showDecision(item, card);
  showStatus();
}

function showStatus() {
  byId("unsaved").textContent = changes.size ? `Changes: ${changes.size}, ${unsaved ? "not saved yet" : "saved"}` : "";
  for (const option of byId("filter").options) {
    option.textContent = `${option.value} (${data.items.filter(FILTERS[option.value]).length.toLocaleString("en")})`;
  }
}

function turnTo(wanted) {
  const pages = Math.max(Math.ceil(shown.length / PAGE_SIZE), 1);
  page = Math.min(Math.max(Math.trunc(wanted) || 1, 1), pages);
  byId("page").value = page;
  byId("pages").textContent = "of " + pages;
  byId("previous").disabled = page === 1;
  byId("next").disabled = page === pages;
  byId("cards").replaceChildren(...shown.slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE).map(makeCard));
  if (!shown.length) byId("cards").textContent = "Nothing to show.";
  window.scrollTo(0, 0);
}

function applyFilter() {
  const wanted = byId("search").value.trim().toLowerCase();
  const mentions = (item) => [item.source, item.patient, ...item.notes].join("\n").toLowerCase().includes(wanted);
  shown = data.items.filter(FILTERS[byId("filter").value]).filter(mentions);
  turnTo(1);
}

const form = document.querySelector("#editor form");
const boxFields = ["x", "y", "w", "h"].map((name) => form.elements[name]);
const typedBox = () => boxFields.map((field) => field.valueAsNumber);

function showTypedBox() {
  const [x, y] = typedBox();
  const [width, height] = editing.item.size;
  [width, height, width - x, height - y].forEach((most, index) => (boxFields[index].max = most));
  placeBox(byId("canvas"), typedBox().some(Number.isNaN) ? null : typedBox(), editing.item.size);
}

function setBox(box) {
  boxFields.forEach((field, index) => (field.value = box ? box[index] : ""));
  showTypedBox();
}

function openEditor(item, card) {
  editing = { item, card };
  byId("editor-title").textContent = item.source;
  byId("canvas").querySelector("img").src = item.preview;
  byId("canvas").style.width = `min(100%, ${(62 * item.size[0]) / item.size[1]}vh)`;
  byId("canvas").style.aspectRatio = item.size.join("/");
  form.elements.turn.value = decisionOn(item)?.turn ?? 0;
  setBox(decisionOn(item)?.box ?? item.box);
  byId("editor").showModal();
}

// The pointer's place, in pixels of the upright original.
function pointAt(event) {
  const frame = byId("canvas").getBoundingClientRect();
  const shares = [(event.clientX - frame.left) / frame.width, (event.clientY - frame.top) / frame.height];
  return shares.map((share, axis) => Math.round(Math.min(Math.max(share, 0), 1) * editing.item.size[axis]));
}

byId("canvas").onpointerdown = (down) => {
  const [x0, y0] = pointAt(down);
  byId("canvas").setPointerCapture(down.pointerId);
  byId("canvas").onpointermove = (move) => {
    const [x1, y1] = pointAt(move);
    setBox([Math.min(x0, x1), Math.min(y0, y1), Math.abs(x1 - x0), Math.abs(y1 - y0)]);
  };
};
byId("canvas").onlostpointercapture = () => (byId("canvas").onpointermove = null);
form.oninput = showTypedBox;
form.onsubmit = () =>
  decide(editing.item, editing.card, { action: "crop", box: typedBox(), turn: Number(form.elements.turn.value) });
byId("cancel").onclick = () => byId("editor").close();

// The same guard against formulas as in tables.py.
function csvCell(text) {
  const guarded = /^'*(\s*[=+\-@]|[\t\r])/.test(text) ? "'" + text : text;
  return '"' + guarded.replaceAll('"', '""') + '"';
}

byId("save").onclick = () => {
  const lines = ["source,action,crop_x,crop_y,crop_w,crop_h,turn"];
  for (const [source, { action, box, turn }] of new Map([...applied, ...changes])) {
    lines.push([csvCell(source), action, ...(box ? [...box, turn] : Array(5).fill(""))].join(","));
  }
  const text = lines.join("\r\n") + "\r\n";
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([/[^\x00-\x7f]/.test(text) ? "\ufeff" : "", text], { type: "text/csv" }));
  link.download = data.file;
  link.click();
  unsaved = false;
  showStatus();
};

window.onbeforeunload = (event) => {
  if (unsaved && changes.size) event.preventDefault();
};
byId("filter").append(...Object.keys(FILTERS).map((name) => new Option(name, name)));
byId("filter").onchange = byId("search").oninput = applyFilter;
byId("previous").onclick = () => turnTo(page - 1);
byId("next").onclick = () => turnTo(page + 1);
byId("page").onchange = () => turnTo(byId("page").valueAsNumber);
withStorage((storage) => {
  const summary = ({ action = "reset", box, turn } = {}) => [action, box, box && turn].join();
  const draft = JSON.parse(storage.getItem(draftKey) ?? "[]");
  changes = new Map(draft.filter(([source, change]) => summary(change) !== summary(applied.get(source))));
  storage.setItem(draftKey, JSON.stringify([...changes]));
});
unsaved = changes.size > 0;
showStatus();
applyFilter();
