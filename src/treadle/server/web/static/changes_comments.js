// Comments on lines. Each is a draft in the browser's storage from its first letter until it has been
// sent, so it survives a reload and a closed tab. It is shown wherever its lines now are.

import { numbersOf } from "./changes_files.js";
import { $, $$, toast } from "./dom.js";
import { post } from "./forms.js";
import { refresh } from "./live.js";

const form = $("#send form");
const PREFIX = `review ${form?.dataset.review} `;
const newId = () => crypto.getRandomValues(new Uint32Array(3)).join("-");

// Whatever the storage refuses lasts as long as the page.
const unsaved = new Map();
export const stored = {
  get: (key) => (unsaved.has(key) ? unsaved.get(key) : JSON.parse(localStorage.getItem(PREFIX + key))),
  set(key, value) {
    unsaved.delete(key);
    try {
      if (value === null) localStorage.removeItem(PREFIX + key);
      else localStorage.setItem(PREFIX + key, JSON.stringify(value));
    } catch {
      unsaved.set(key, value);
      toast("The browser's storage is full, so this would not survive a reload.");
    }
  },
};

/** Each draft has a key of its own, so two tabs never overwrite each other's. */
function drafts() {
  const own = Object.keys(localStorage).filter((key) => key.startsWith(PREFIX));
  const keys = new Set([...own.map((key) => key.slice(PREFIX.length)), ...unsaved.keys()]);
  const found = [...keys].filter((key) => key.startsWith("draft ")).map(stored.get);
  return found.sort((one, other) => one.path.localeCompare(other.path) || one.first - other.first);
}

const save = (draft) => stored.set(`draft ${draft.id}`, draft.text.trim() ? draft : null);

// Where a comment belongs

function textOf(row) {
  const code = row.firstChild.cloneNode(true);
  for (const label of $$(".unseen", code)) {
    label.replaceWith(label.matches(".ending") ? "" : `<${label.dataset.code}>`);
  }
  return code.textContent;
}

const signOf = (row) => ({ INS: "+", DEL: "-" })[row.tagName] ?? " ";

function draftOn(file, rows) {
  const kept = rows.filter((row) => row.dataset.new);
  const removed = rows.length > 0 && !kept.length;
  const numbers = (removed ? rows : kept).map((row) => numbersOf(row)[removed ? 0 : 1]);
  const side = rows.at(-1)?.dataset.new ? "new" : "old";
  return {
    id: newId(),
    path: file.dataset.path,
    first: numbers[0] ?? 0,
    last: numbers.at(-1) ?? 0,
    removed,
    quote: rows.map((row) => signOf(row) + textOf(row)),
    text: "",
    // The row that it stands under: a line of one version of the file.
    blob: file.dataset[side],
    line: Number(rows.at(-1)?.dataset[side] ?? 0),
  };
}

const fileOf = (it) => $(`.file[data-path="${CSS.escape(it.path)}"]`);

/** Finds a comment's row. In a file that has changed, it is the only one with the same code. */
function rowOf(it, file) {
  const side = ["new", "old"].find((each) => file.dataset[each] === it.blob);
  if (side) return $(`.line[data-${side}="${it.line}"]`, file);
  const same = $$(".line", file).filter((row) => textOf(row) === it.quote.at(-1).slice(1));
  return same.length === 1 ? same[0] : null;
}

function placeOf(it) {
  if (!it.first) return "the file";
  const lines = it.last > it.first ? `lines ${it.first}–${it.last}` : `line ${it.first}`;
  return it.removed ? `removed ${lines}` : lines;
}

/** Puts a comment under its row or, with its quote, at the top of its file. */
function place(box, it) {
  const file = fileOf(it);
  if (!file) return;
  const row = it.first ? rowOf(it, file) : null;
  $("pre", box)?.remove();
  if (it.first && !row) $("header", box).after(quoted(it));
  (row ?? $("summary", file)).after(box);
}

function quoted(it) {
  const lines = it.quote.length > 4 ? [...it.quote.slice(0, 3), "…"] : it.quote;
  return Object.assign(document.createElement("pre"), { textContent: lines.join("\n") });
}

// Editing

const shown = new WeakMap();

function boxOf(it, title, note) {
  const box = $("#comment").content.firstElementChild.cloneNode(true);
  box.dataset.id = it.id;
  $("b", box).textContent = title;
  $("small", box).textContent = note;
  $("textarea", box).value = it.text;
  shown.set(box, it);
  return box;
}

const inlineBox = (draft) => boxOf(draft, "Draft", `on ${placeOf(draft)}`);

export function startComment(file, rows) {
  const draft = draftOn(file, rows);
  const isSame = (it) => !it.sent && ["blob", "line", "first"].every((name) => it[name] === draft[name]);
  let box = $$(".comment", file).find((each) => isSame(shown.get(each)));
  for (const other of $$(".files .comment")) if (other !== box && !shown.get(other).text.trim()) other.remove();
  if (!box) place((box = inlineBox(draft)), draft);
  file.open = true;
  $("textarea", box).focus();
}

function leave(box) {
  box.classList.remove("editing");
  let back = box.previousElementSibling;
  while (back?.matches(".comment")) back = back.previousElementSibling;
  if (!shown.get(box).text.trim()) (box.closest("li") ?? box).remove();
  if (back?.matches(".line")) back.tabIndex = -1;
  (back ?? form.elements.summary).focus({ preventScroll: true });
}

function count() {
  const number = drafts().length;
  Object.assign($("#drafted"), { textContent: number, hidden: !number });
}

function write(box, text) {
  save(Object.assign(shown.get(box), { text }));
  count();
}

function showAll() {
  for (const box of $$(".files .comment")) box.remove();
  for (const draft of drafts()) place(inlineBox(draft), draft);
  for (const it of stored.get("sent") ?? []) {
    const box = boxOf({ ...it, sent: true }, "Sent", `on ${placeOf(it)}`);
    const text = Object.assign(document.createElement("p"), { textContent: it.text, className: "said" });
    box.classList.add("sent");
    $("textarea", box).replaceWith(text);
    $("footer", box).remove();
    place(box, it);
  }
  form.elements.summary.value = stored.get("summary") ?? "";
  count();
}

export function listDrafts() {
  const items = drafts().map((draft) => {
    const box = boxOf(draft, draft.path, placeOf(draft));
    if (draft.quote.length) $("header", box).after(quoted(draft));
    $("[data-done]", box).remove();
    const item = document.createElement("li");
    item.append(box);
    return item;
  });
  $("#drafts").replaceChildren(...items);
}

// Sending

/** What was being sent when the page was left is sent again as it was, so it lands once. */
async function send() {
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  const sent = stored.get("sending") ?? {
    key: newId(),
    old: form.dataset.old,
    new: form.dataset.new,
    summary: form.elements.summary.value,
    drafts: drafts(),
  };
  stored.set("sending", sent);
  const { drafts: those, ...body } = sent;
  body.comments = those.map(({ path, first, last, removed, quote, text }) => {
    return { path, first, last, removed, quote, text: text.toWellFormed?.() ?? text };
  });
  const reply = await post(form.getAttribute("action"), body);
  stored.set("sending", null);
  form.ariaBusy = null;
  $("#send").close();
  if (reply.error) return toast(`Not sent: ${reply.error}\n${reply.hint ?? ""}`.trim());
  // What was typed meanwhile stays a draft.
  for (const { id, text } of those) if (stored.get(`draft ${id}`)?.text === text) stored.set(`draft ${id}`, null);
  if (stored.get("summary") === sent.summary) stored.set("summary", null);
  stored.set("sent", those);
  showAll();
  refresh();
}

if (form) {
  document.addEventListener("input", ({ target }) => {
    if (target.closest(".comment")) write(target.closest(".comment"), target.value);
    else if (target === form.elements.summary) stored.set("summary", target.value || null);
  });
  document.addEventListener("focusin", ({ target }) => target.closest(".comment")?.classList.add("editing"));
  document.addEventListener("click", ({ target }) => {
    const box = target.closest("[data-delete], [data-done]")?.closest(".comment");
    if (box && "delete" in target.dataset) write(box, "");
    if (box) leave(box);
  });
  document.addEventListener("keydown", (event) => {
    const ends = event.key === "Enter" && (event.ctrlKey || event.metaKey);
    const box = event.target.closest(".files .comment");
    if (box && (ends || event.key === "Escape") && !event.isComposing) leave(box);
    else if (ends && form.contains(event.target)) form.requestSubmit();
  });
  document.addEventListener("rows", ({ target }) => {
    for (const box of $$(":scope > .comment", target)) place(box, shown.get(box));
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    send();
  });
  $("#send").addEventListener("close", showAll);
  addEventListener("storage", ({ key }) => key?.startsWith(PREFIX) && !key.endsWith("viewed") && showAll());
  showAll();
  if (stored.get("sending")) send();
}
