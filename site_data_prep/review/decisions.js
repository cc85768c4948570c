// What has been decided about each photograph: by earlier runs of `prepare`, and since, in any tab.
// A decision is {action, box, angle, oval, time, photograph}, as a row of corrections.csv is.
const applied = new Map(data.corrections);
const marks = new Map(data.items.map((item) => [item.source, item.mark]));
const draftKey = "ocufed-decisions-" + data.draftKey;
// A decision here also has `saved`: what the last saved file said of its photograph.
const draft = new Map();

const gist = ({ action = "reset", box, angle, oval } = {}) => [action, ...(box ? [box, angle, oval] : [])].join();
const isPending = (source) => draft.has(source) && gist(draft.get(source)) !== gist(applied.get(source));
const isUnsaved = (source) => gist(draft.get(source)) !== draft.get(source).saved;

function decisionOn({ source }) {
  const decision = draft.get(source) ?? applied.get(source);
  return decision?.action === "reset" ? undefined : decision;
}

// A hospital's browser may forbid storage. The page then works, but forgets unsaved changes when it closes.
function withStorage(use) {
  try {
    use(window.localStorage);
  } catch (error) {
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

// `action` is accept, exclude or nothing. Either part of a decision can change while the other stays.
function decide(item, changes) {
  changeDraft(() => {
    const last = draft.get(item.source) ?? applied.get(item.source);
    const { action, box = null, angle = 0, oval = false } = { ...decisionOn(item), ...changes };
    draft.set(item.source, {
      action: ["accept", "exclude"].includes(action) ? action : box ? "crop" : "reset",
      ...{ box, angle, oval },
      // Later than what it replaces, whatever this computer's clock says.
      time: new Date(Math.max(Date.now(), (Date.parse(last?.time) || 0) + 1)).toISOString(),
      photograph: item.mark,
      saved: last?.saved ?? gist(last),
    });
  });
}

// The same guard against formulas as in tables.py.
function csvCell(text) {
  const guarded = /^'*(\s*[=+\-@]|[\t\r])/.test(text) ? "'" + text : text;
  return '"' + guarded.replaceAll('"', '""') + '"';
}

function saveCorrections() {
  changeDraft(() => draft.forEach((decision) => (decision.saved = gist(decision))));
  const lines = ["source,action,crop_x,crop_y,crop_w,crop_h,turn,angle,blank,time,photograph"];
  for (const [source, { action, box, angle, oval, time, photograph }] of new Map([...applied, ...draft])) {
    const place = box ? [...box, 0, angle, oval ? "oval" : ""] : Array(7).fill("");
    lines.push([csvCell(source), action, ...place, csvCell(time), csvCell(photograph)].join(","));
  }
  const text = lines.join("\r\n") + "\r\n";
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([/[^\x00-\x7f]/.test(text) ? "\ufeff" : "", text], { type: "text/csv" }));
  link.download = data.file;
  link.click();
}
