// The forms of loops and recipes: the browser's time zone, and a preview that follows its form.

import { $, $$, parse } from "./dom.js";
import { forgetDrafts } from "./drafts.js";
import { post } from "./forms.js";

const TYPING_MS = 400;

for (const field of $$("[name=tz]")) {
  field.defaultValue ||= Intl.DateTimeFormat().resolvedOptions().timeZone ?? "";
}
const zones = Object.assign(document.createElement("datalist"), { id: "zones" });
zones.append(...Intl.supportedValuesOf("timeZone").map((zone) => new Option(zone)));
document.body.append(zones);
$("[name=tz]")?.setAttribute("list", zones.id);

// A draft must not lie unseen in a folded group.
addEventListener("load", () => {
  const isChanged = (field) =>
    field.options
      ? !field.selectedOptions[0]?.defaultSelected && field.selectedIndex > 0
      : field.value !== field.defaultValue && field.type !== "checkbox" || field.checked !== field.defaultChecked;
  for (const fold of $$("details:has(.fields), details.group")) {
    fold.open ||= $$("input, textarea, select", fold).some(isChanged);
  }
});

// A reply that holds a secret stays on this page, and the form has done its work.
$("#loop")?.addEventListener("sent", ({ target }) => {
  forgetDrafts(target);
  target.closest("details").hidden = true;
});

const recipe = $("#recipe");
let timer;
let asked = 0;

async function previewAgain(number) {
  const body = Object.fromEntries(new FormData(recipe));
  const reply = await post(recipe.getAttribute("action"), body);
  const old = $("#preview");
  if (number !== asked || !old?.ariaBusy) return;
  if (reply.html) return old.replaceWith(parse(reply.html));
  old.replaceChildren(`${reply.error}. ${reply.hint ?? ""}`);
  old.ariaBusy = null;
}

recipe?.addEventListener("input", () => {
  const old = $("#preview");
  if (!old) return;
  old.ariaBusy = "true";
  $("[name=digest]", old)?.remove();
  clearTimeout(timer);
  timer = setTimeout(previewAgain, TYPING_MS, ++asked);
});
