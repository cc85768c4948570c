// The app's keeper of review decisions: each goes to the site at once. decisions.js and cards.js come first.
"use strict";
const applyForm = byId("apply");
const needWholeList = ["filter", "search", "page", "next"].map(byId);
// Requests go one after another, so that a later decision is never overtaken.
let requests = Promise.resolve();
let unsaved = 0;

async function ask(address, options) {
  const answer = await fetch(address, options).catch(() => null);
  if (answer?.ok) return answer;
  throw new Error(answer?.status === 409 ? (await answer.json()).problem : "The app does not answer. Start it again.");
}

function hold(decisions, rows) {
  decisions.clear();
  for (const [source, decision] of rows) decisions.set(source, decision);
}

const keeper = {
  pending: ", not yet applied",
  willCrop: "It is cropped again when the changes are applied.",
  keep(source, change) {
    const before = draft.get(source);
    change();
    const body = new FormData(applyForm);
    body.set("decision", JSON.stringify([source, draft.get(source)]));
    unsaved++;
    requests = requests
      .then(() => ask("decisions", { method: "POST", body }))
      .catch((error) => {
        before ? draft.set(source, before) : draft.delete(source);
        alert(`That change was not saved. ${error.message}`);
      })
      .then(() => (unsaved--, showDecisions()));
  },
  show() {
    const count = [...draft.keys()].filter(isPending).length;
    byId("saved").textContent = unsaved ? "Saving" : count ? `Saved: ${count.toLocaleString("en")}` : "";
    applyForm.querySelector("button").disabled = !count || unsaved > 0;
  },
};

// Another tab may have decided, or applied, since this one was last in front.
window.onfocus = async () => {
  const news = await ask("decisions").then((answer) => answer.json(), () => null);
  if (!news || unsaved) return;
  if (JSON.stringify(news.applied) !== JSON.stringify(data.corrections)) return location.reload();
  hold(draft, news.pending);
  showDecisions();
};
window.onbeforeunload = (event) => void (unsaved && event.preventDefault());

// The page comes with its first cards alone, so that a long list opens as quickly as a short one.
async function fetchWholeList() {
  const lines = (await (await ask("list")).text()).trimEnd().split("\n");
  data.items = data.items.concat(lines.slice(1 + data.items.length).map((line) => JSON.parse(line)));
  shown = data.items;
  for (const control of needWholeList) control.disabled = false;
  document.querySelector(".review-bar").ariaBusy = null;
  setPage(1);
  showDecisions();
}

hold(draft, data.pending);
applyFilter();
for (const control of needWholeList) control.disabled = true;
document.querySelector(".review-bar").ariaBusy = "true";
window.onload = fetchWholeList;
