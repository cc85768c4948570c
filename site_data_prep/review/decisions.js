// What has been decided about each photograph: by earlier runs of `prepare`, and since, in any tab.
// A decision is {action, box, angle, oval, doubts, time, photograph}, as a row of corrections.csv is.
const applied = new Map(data.corrections);
const marks = new Map(data.items.map((item) => [item.source, item.mark]));
const draftKey = "ocufed-decisions-" + data.draftKey;
// A decision here also has `downloaded`: what the last download said of its photograph.
const draft = new Map();
let keepsDraft = true;

const placeGist = ({ box, angle, oval } = {}) => (box ? [box, angle, oval].join() : "");
const gist = (decision = {}) => [decision.action ?? "reset", placeGist(decision), ...(decision.doubts ?? [])].join();
const isPending = (source) => draft.has(source) && gist(draft.get(source)) !== gist(applied.get(source));
const needsDownload = (source) => gist(draft.get(source)) !== draft.get(source).downloaded;

function decisionOn({ source }) {
  const decision = draft.get(source) ?? applied.get(source);
  return decision?.action === "reset" ? undefined : decision;
}

// A hospital's browser may forbid storage. The page then works, but forgets unsaved changes when it closes.
function withStorage(use) {
  try {
    use(window.localStorage);
  } catch (error) {
    keepsDraft = false;
    console.info("Unsaved changes are not kept:", error);
  }
}

function readDraft() {
  withStorage((storage) => {
    for (const [source, decision] of JSON.parse(storage.getItem(draftKey) ?? "[]")) {
      const isNew = decision.time > (applied.get(source)?.time ?? "") && decision.time >= (draft.get(source)?.time ?? "");
      if (isNew && decision.photograph === marks.get(source)) draft.set(source, decision);
    }
  });
}

// Another tab may have written since this one last looked.
function changeDraft(change) {
  readDraft();
  change();
  withStorage((storage) => storage.setItem(draftKey, JSON.stringify([...draft])));
}

// `action` is accept, exclude or nothing, and an acceptance lists its `doubts`. The action and the box can each
// change while the other stays.
function decide(item, changes) {
  changeDraft(() => {
    const last = draft.get(item.source) ?? applied.get(item.source);
    const { action, box = null, angle = 0, oval = false, doubts } = { ...decisionOn(item), ...changes };
    draft.set(item.source, {
      action: ["accept", "exclude"].includes(action) ? action : box ? "crop" : "reset",
      ...{ box, angle, oval },
      doubts: action === "accept" ? doubts && [...doubts].sort() : undefined,
      // Later than what it replaces, whatever this computer's clock says.
      time: new Date(Math.max(Date.now(), (Date.parse(last?.time) || 0) + 1)).toISOString(),
      photograph: item.mark,
      downloaded: last?.downloaded ?? gist(last),
    });
  });
}

// The same guard against formulas as in tables.py.
function csvCell(text) {
  const guarded = /^'*(\s*[=+\-@]|[\t\r])/.test(text) ? "'" + text : text;
  return '"' + guarded.replaceAll('"', '""') + '"';
}

function correctionsText() {
  const lines = ["source,action,crop_x,crop_y,crop_w,crop_h,turn,angle,blank,time,photograph,doubts"];
  for (const [source, { action, box, angle, oval, time, photograph, doubts }] of new Map([...applied, ...draft])) {
    const place = box ? [...box, 0, angle, oval ? "oval" : ""] : Array(7).fill("");
    const accepted = doubts ? doubts.join(" ") || "none" : "";
    lines.push([csvCell(source), action, ...place, csvCell(time), csvCell(photograph), accepted].join(","));
  }
  return lines.join("\r\n") + "\r\n";
}

// No page can learn whether the browser has written a download. The draft stays until `prepare` has applied it.
function downloadCorrections() {
  changeDraft(() => draft.forEach((decision) => (decision.downloaded = gist(decision))));
  const text = correctionsText();
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([/[^\x00-\x7f]/.test(text) ? "\ufeff" : "", text], { type: "text/csv" }));
  link.download = data.file;
  link.click();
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
