// What every page has: the chooser, the progress of long work, and the print button.
"use strict";
(() => {
  const chooser = document.getElementById("chooser");
  const SILENT = "The app does not answer. Start it again, and open the new address that it prints.";
  let browsing = null;
  let lastChosen = "";

  async function showFolder(path) {
    const answer = await fetch(`${browsing.dataset.choose}&${new URLSearchParams({ path })}`).catch(() => null);
    if (!answer?.ok) return alert(SILENT);
    // The app has escaped every name in it.
    chooser.innerHTML = await answer.text();
    if (!chooser.open) chooser.showModal();
    chooser.querySelector(".entries button, .buttons button").focus();
  }

  document.addEventListener("click", ({ target, detail }) => {
    const button = target.closest("button");
    // The second half of a double click would land in the folder that the first has opened.
    if (!button || detail > 1) return;
    const { choose, open, take, print } = button.dataset;
    if (choose) browsing = button;
    const field = document.getElementById(browsing?.dataset.into);
    if (choose) showFolder(field.value || lastChosen);
    if (open) showFolder(open);
    if (take) {
      field.value = lastChosen = take;
      field.dispatchEvent(new Event("change", { bubbles: true }));
      chooser.close();
    }
    if (print !== undefined) window.print();
  });

  document.addEventListener("submit", (event) => {
    if (event.target.ariaBusy) event.preventDefault();
    else if ("once" in event.target.dataset) event.target.ariaBusy = "true";
  });
  // Going back may show the page as it was left.
  window.addEventListener("pageshow", () => document.querySelectorAll("[data-once]").forEach((each) => (each.ariaBusy = null)));

  async function follow(card) {
    const [bar, words] = [card.querySelector("progress"), card.querySelector("[role=status]")];
    const answer = await fetch(card.dataset.progress).catch(() => null);
    if (answer?.status === 404) return location.reload();
    if (answer?.ok) {
      const { state, doing, done, total } = await answer.json();
      if (!["running", "stopping"].includes(state)) return location.reload();
      if (total) bar.value = done / total;
      else bar.removeAttribute("value");
      const count = total ? `: ${done.toLocaleString("en")} of ${total.toLocaleString("en")}` : "";
      words.textContent = state === "stopping" ? "Stopping" : doing + count;
      card.dispatchEvent(new CustomEvent("progress", { bubbles: true, detail: { doing, done, total } }));
    } else {
      words.textContent = SILENT;
    }
    setTimeout(follow, 400, card);
  }

  document.querySelectorAll("[data-progress]").forEach(follow);
  document.querySelector("[aria-invalid]")?.focus();
})();
