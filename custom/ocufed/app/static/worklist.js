// Keeps the worklist true: while photographs are scored, and if the folder or another tab has changed something.
"use strict";
(() => {
  const list = document.getElementById("worklist");
  const PAUSE_MS = 1000;
  const wordsOf = (element) => element.textContent.replace(/\s+/g, "");
  let isAsking = false;

  async function refresh() {
    if (isAsking || list.querySelector("input:focus")) return;
    isAsking = true;
    const answer = await fetch(list.dataset.checked).catch(() => null);
    const page = answer?.ok && new DOMParser().parseFromString(await answer.text(), "text/html");
    const fresh = page && page.getElementById("worklist");
    if (fresh && wordsOf(fresh) !== wordsOf(list)) {
      const focused = document.activeElement.getAttribute("href");
      list.replaceChildren(...fresh.childNodes);
      if (focused) list.querySelector(`a[href="${CSS.escape(focused)}"]`)?.focus();
    }
    setTimeout(() => (isAsking = false), PAUSE_MS);
  }

  document.addEventListener("progress", refresh);
  window.addEventListener("focus", refresh);
  refresh();
})();
