// A patient's page: its keys, the maps, the enlarged photograph, and the box editor of editor.js.
"use strict";
(() => {
  const verdict = byId("verdict");
  const enlarged = byId("enlarged");
  const stage = enlarged.querySelector("div");

  function toggleMaps() {
    document.querySelector("button[data-maps]").ariaPressed = document.body.classList.toggle("with-maps");
  }

  function enlarge(eye) {
    enlarged.querySelector("img").src = `${eye.dataset.address}/whole`;
    enlarged.querySelector("span").textContent = `${eye.dataset.title}. Click to zoom.`;
    stage.classList.remove("zoomed");
    enlarged.showModal();
    stage.focus();
  }

  // The point that was clicked comes to the middle.
  function zoom(x = innerWidth / 2, y = innerHeight / 2) {
    stage.classList.toggle("zoomed");
    const times = stage.scrollHeight / stage.clientHeight;
    const across = stage.scrollWidth / 2 + (x - innerWidth / 2) * times;
    stage.scrollTo(across - innerWidth / 2, y * times - innerHeight / 2);
  }
  stage.onclick = (event) => zoom(event.clientX, event.clientY);
  stage.onkeydown = (event) => void (event.key === "Enter" && zoom());

  async function drawBox(eye) {
    if (!verdict.reportValidity()) return;
    const answer = await fetch(`${eye.dataset.address}/place`).catch(() => null);
    if (!answer?.ok) return alert("This photograph cannot be opened just now. Reload the page.");
    const item = { ...(await answer.json()), title: eye.dataset.title, preview: `${eye.dataset.address}/whole` };
    openEditor(item, (place) => {
      Object.assign(verdict.elements.place, { disabled: false, value: JSON.stringify(place) });
      byId("use-box").value = eye.dataset.mark;
      // The editor must close first, or the form behind it is inert.
      setTimeout(() => verdict.requestSubmit(byId("use-box")));
    });
  }

  document.addEventListener("click", ({ target }) => {
    const eye = target.closest(".eye");
    if (target.closest("[data-maps]")) toggleMaps();
    if (target.closest("[data-enlarge]")) enlarge(eye);
    if (target.closest("[data-draw]")) drawBox(eye);
    // The first choice after "Not said" is the healthiest.
    if (target.closest("#rest")) for (const each of document.querySelectorAll(".findings select")) each.selectedIndex ||= 1;
  });

  document.addEventListener("keydown", (event) => {
    const { target, key } = event;
    if (event.ctrlKey || event.altKey || event.metaKey || event.repeat || document.querySelector("dialog[open]")) return;
    if (target.matches("input, select")) return void (["Enter", "Escape"].includes(key) && target.matches("input") && target.blur());
    // A key that was meant for the last patient must not decide for one who is not yet in view.
    if (![...document.querySelectorAll("img.crop")].every((each) => each.complete)) return;
    const list = document.querySelector(`[data-step="${CSS.escape(key)}"]`);
    // Backwards, so that the first press says that the finding is there.
    if (list) list.selectedIndex = (list.selectedIndex || list.length) - 1;
    const control = document.querySelector(`[data-key~="${CSS.escape(key.toUpperCase())}"]`);
    if (control) {
      event.preventDefault();
      // N is also how "No" and "Next" begin, so one key alone must not take a referral back.
      if (!control.dataset.ask || confirm(control.dataset.ask)) control.click();
    }
  });
})();
