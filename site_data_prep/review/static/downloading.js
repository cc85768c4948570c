// The keeper of review.html, which cannot write to the site: the browser keeps the draft, and downloads it as a file.
// A decision in the draft also has `downloaded`: what the last download said of its photograph.
const marks = new Map(data.items.map((item) => [item.source, item.mark]));
const draftKey = "ocufed-decisions-" + data.draftKey;
let keepsDraft = true;

const needsDownload = (source) => gist(draft.get(source)) !== draft.get(source).downloaded;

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

const keeper = {
  pending: ", from the next prepare",
  willCrop: "The next prepare will crop it again.",
  keep(source, change) {
    changeDraft(() => {
      const last = draft.get(source) ?? applied.get(source);
      change();
      draft.get(source).downloaded = last?.downloaded ?? gist(last);
    });
  },
  show() {
    const changed = [...draft.keys()].filter((source) => isPending(source) || needsDownload(source));
    const isRequested = changed.length > 0 && !changed.some(needsDownload);
    const state = isRequested ? "download requested" : "not saved yet";
    byId("unsaved").textContent = changed.length ? `Changes: ${changed.length}, ${state}` : "";
    byId("next-step").hidden = !isRequested;
    byId("text").value = isRequested ? correctionsText() : "";
  },
};

window.onbeforeunload = (event) => {
  const couldBeLost = (source) => needsDownload(source) || (!keepsDraft && isPending(source));
  if ([...draft.keys()].some(couldBeLost)) event.preventDefault();
};
window.onstorage = () => (readDraft(), showDecisions());
byId("save").onclick = () => (downloadCorrections(), showDecisions());
byId("text").onfocus = () => byId("text").select();
// This drops from the browser what `prepare` has applied, and the names of photographs that have gone.
changeDraft(() => {});
applyFilter();
