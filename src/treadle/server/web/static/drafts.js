// Keeps what was typed into any form that posts, through refreshes, reloads and errors.
// A form is known by its page and its address. `data-draft` tells forms with one address apart, and
// `data-draft="off"` leaves a form or a field out.

import { $$, kept } from "./dom.js";

const FIELDS = "textarea, select, input:not([type=hidden], [type=file], [type=password])";
const isTick = (field) => field.matches("[type=checkbox], [type=radio]");
const valueOf = (field) => (isTick(field) ? field.checked : field.value);

function isKept(field) {
  const off = [field, field.form].some((each) => each?.dataset?.draft === "off");
  return field.matches(FIELDS) && field.name && field.form?.matches("[method=post]") && !off;
}

/** The value that the server rendered. */
function baseOf(field) {
  if (isTick(field)) return field.defaultChecked;
  if (!field.options) return field.defaultValue;
  return ([...field.options].find((each) => each.defaultSelected) ?? field.options[0])?.value;
}

function keyOf(field) {
  const form = [location.pathname, field.form.getAttribute("action"), field.form.dataset.draft];
  return `draft ${JSON.stringify([...form, field.name, isTick(field) && field.value])}`;
}

function save(field) {
  const [value, base] = [valueOf(field), baseOf(field)];
  kept.set(keyOf(field), value === base ? null : { value, base });
}

/** Changes a field as typing would. */
export function fill(field, value) {
  field.value = value;
  field.dispatchEvent(new Event("input", { bubbles: true }));
}

const restored = new WeakSet();

/** Gives the fields that are new in the page their drafts. */
export function restoreDrafts(root) {
  for (const field of $$(FIELDS, root).filter((each) => isKept(each) && !restored.has(each))) {
    restored.add(field);
    const draft = kept.get(keyOf(field));
    if (!draft) continue;
    field[isTick(field) ? "checked" : "value"] = draft.value;
    const fold = field.form.closest("details");
    if (fold && field.required) fold.open = true;
    // Saving the draft would overwrite a value that its author has never seen.
    const base = baseOf(field);
    if (base !== draft.base && base !== draft.value && !isTick(field) && !field.list) {
      const textContent = `This was changed elsewhere after you began to type. It is now:\n${base}`;
      const className = "said changed";
      field.after(Object.assign(document.createElement("small"), { textContent, className }));
    }
  }
}

export function forgetDrafts(form) {
  for (const field of [...form.elements].filter(isKept)) kept.set(keyOf(field), null);
}

document.addEventListener("input", ({ target }) => {
  if (!isKept(target)) return;
  // A radio button that loses its tick gets no event.
  const group = [...target.form.elements].filter((each) => each.name === target.name);
  group.filter(isKept).forEach(save);
});
