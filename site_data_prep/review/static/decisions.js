// What has been decided about each photograph: by earlier runs of `prepare`, and since, in any tab.
// A decision is {action, box, angle, oval, doubts, time, photograph}, as a row of corrections.csv is.
// The page's last script is its `keeper`, which has keep(source, change), show(), and words for what is pending.
"use strict";
const data = JSON.parse(byId("data").textContent);
const applied = new Map(data.corrections);
const draft = new Map();

const placeGist = ({ box, angle, oval } = {}) => (box ? [box, angle, oval].join() : "");
const gist = (decision = {}) => [decision.action ?? "reset", placeGist(decision), ...(decision.doubts ?? [])].join();
const isPending = (source) => draft.has(source) && gist(draft.get(source)) !== gist(applied.get(source));

function decisionOn({ source }) {
  const decision = draft.get(source) ?? applied.get(source);
  return decision?.action === "reset" ? undefined : decision;
}

// `action` is accept, exclude or nothing, and an acceptance lists its `doubts`. The action and the box can each
// change while the other stays.
function decide(item, changes) {
  keeper.keep(item.source, () => {
    const last = draft.get(item.source) ?? applied.get(item.source);
    const { action, box = null, angle = 0, oval = false, doubts } = { ...decisionOn(item), ...changes };
    draft.set(item.source, {
      action: ["accept", "exclude"].includes(action) ? action : box ? "crop" : "reset",
      ...{ box, angle, oval },
      doubts: action === "accept" ? doubts && [...doubts].sort() : undefined,
      // Later than what it replaces, whatever this computer's clock says.
      time: new Date(Math.max(Date.now(), (Date.parse(last?.time) || 0) + 1)).toISOString(),
      photograph: item.mark,
    });
  });
}

// What the next `prepare` will make of a photograph, as far as the page can know:
// {place, aperture, reason, doubts, isPrepared}. `isPrepared` says that the site's image is this very crop.
function outcomeOf(item) {
  if (!item.crop) return { doubts: [], reason: item.reason };
  const decision = decisionOn(item);
  const isPrepared = placeGist(decision) === placeGist(applied.get(item.source));
  const crop = (!isPrepared && !decision?.box && item.automatic) || item.crop;
  // A new box answers the doubts about the old one. Its quality is not measured until it is cut out.
  const isNewBox = !isPrepared && Boolean(decision?.box);
  const doubts = [...crop.doubts.filter((doubt) => !(isNewBox && doubt.ofCrop)), ...item.doubts].map((doubt) => ({
    ...doubt,
    accepted: decision?.action === "accept" && (decision.doubts?.includes(doubt.key) ?? true),
  }));
  const isPoor = data.excludesPoorQuality && doubts.some((doubt) => doubt.ofQuality && !doubt.accepted);
  const reason = isNewBox ? "" : crop.reason || (isPoor ? "It is left out for its quality, unless you accept it." : "");
  return { place: decision?.box ? decision : crop, aperture: crop.aperture, reason, doubts, isPrepared };
}
