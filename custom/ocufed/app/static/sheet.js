// Once a setting has changed, the page no longer shows what would be cropped.
"use strict";
for (const type of ["input", "change"]) {
  document.getElementById("settings").addEventListener(type, () => {
    document.getElementById("state").textContent = "Press “Read again” to see what your changes do.";
    document.getElementById("read").className = "primary";
    document.getElementById("crop")?.setAttribute("disabled", "");
  });
}
