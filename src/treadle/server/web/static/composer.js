// The field in which messages and commands are written, and the list of commands above it.

import { $, $$ } from "./dom.js";
import { fill } from "./drafts.js";
import { goToEnd } from "./live.js";

export function prepareComposer(composer) {
  function offerCommands() {
    if (!$("#commands")) return;
    const typed = composer.value.toLowerCase();
    const rows = $$("[data-command]");
    for (const row of rows) row.hidden = !typed || !row.dataset.command.startsWith(typed);
    $("#commands").hidden = rows.every((row) => row.hidden);
  }

  composer.addEventListener("input", offerCommands);
  composer.addEventListener("keydown", (event) => {
    const hasKeyboard = matchMedia("(hover: hover)").matches || event.ctrlKey || event.metaKey;
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || !hasKeyboard) return;
    event.preventDefault();
    composer.form.requestSubmit();
  });
  $("#commands")?.addEventListener("click", ({ target }) => {
    const row = target.closest("[data-command]");
    if (row) fill(composer, `${row.dataset.command} `);
    composer.focus();
  });
  // A message that is entered while the last is on its way follows it. A command may ask first.
  let [sending, next] = ["", ""];
  composer.form.addEventListener("submit", () => {
    if (!composer.form.ariaBusy) [sending, next] = [composer.value, ""];
    else if (composer.value !== sending && !sending.startsWith("/")) next = composer.value;
  });
  document.addEventListener("sent", ({ target, detail }) => {
    if (target === composer.form) {
      goToEnd();
      if (composer.value.trim() && next.endsWith(composer.value)) target.requestSubmit();
    }
    if (detail.draft && !composer.value) fill(composer, detail.draft);
  });
}
