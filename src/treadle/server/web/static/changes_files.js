// Brings files' diffs to life: colours for what is near the screen, more lines, and whole files.
// After new rows have come, their file gets the event `rows`.

import { $, $$, parse, toast } from "./dom.js";
import { post } from "./forms.js";

const MORE_LINES = 20;
// A file with more rows than this is coloured a block at a time. A request has about as many.
const COLOURED_ROWS = 1500;
const COLOURED_FILES = 12;

const baseOf = (element) => element.closest(".files").dataset.base;
export const numbersOf = (row) => [Number(row.dataset.old ?? 0), Number(row.dataset.new ?? 0)];

// Colours

const near = new Set();
const asked = new WeakSet();
const observer = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) near[isIntersecting ? "add" : "delete"](target);
    colour();
  },
  { rootMargin: "1500px 0px" },
);

/** Picks the next rows to colour, of the files that are nearest to the screen's middle. */
function nextBatch() {
  const distance = (block) => Math.abs(block.getBoundingClientRect().top - innerHeight / 2);
  const waiting = [...near].filter((block) => !asked.has(block));
  const batch = [];
  let count = 0;
  for (const block of waiting.sort((one, other) => distance(one) - distance(other))) {
    if (asked.has(block) || count > COLOURED_ROWS || batch.length === COLOURED_FILES) continue;
    const file = block.closest(".file");
    const all = $$(".rows", file).filter((each) => !asked.has(each));
    const isSmall = all.reduce((sum, each) => sum + each.childElementCount, 0) <= COLOURED_ROWS;
    const blocks = isSmall ? all : all.filter((each) => near.has(each));
    for (const each of blocks) asked.add(each);
    const rows = blocks.flatMap((each) => $$(":scope > .line", each));
    count += rows.length;
    batch.push({ file, rows, blocks });
  }
  return batch;
}

let colouring = false;
async function colour() {
  if (colouring) return;
  colouring = true;
  for (let batch = nextBatch(); batch.length; batch = nextBatch()) {
    const files = batch.map(({ file, rows }) => {
      return { path: file.dataset.path, old: file.dataset.old, new: file.dataset.new, rows: rows.map(numbersOf) };
    });
    const reply = await post(`${baseOf(batch[0].file)}/colours`, { files });
    if (reply.error) {
      // The code reads as well without. The next scroll tries again.
      for (const block of batch.flatMap((each) => each.blocks)) asked.delete(block);
      break;
    }
    reply.files.forEach((lines, at) => {
      lines.forEach((html, row) => (batch[at].rows[row].firstChild.innerHTML = html));
    });
  }
  colouring = false;
}

function watchRows(root) {
  for (const block of $$(".rows", root)) observer.observe(block);
}

// More lines

async function load(button, what, query) {
  if (button.ariaBusy) return null;
  button.ariaBusy = "true";
  const reply = await fetch(`${baseOf(button)}/${what}?${new URLSearchParams(query)}`)
    .then((response) => response.json())
    .catch(() => ({ error: "No answer came. Try again." }));
  button.ariaBusy = null;
  if (reply.error) toast(`${reply.error}\n${reply.hint ?? ""}`.trim());
  return reply.error ? null : reply;
}

function arrived(file) {
  watchRows(file);
  file.dispatchEvent(new Event("rows", { bubbles: true }));
}

/** Shows lines that a bar stands for: the first few ("down"), the last few ("up"), or all. */
export async function expand(gap, direction) {
  let [first, last] = [Number(gap.dataset.first), Number(gap.dataset.last)];
  if (first > last) return;
  if (direction === "down") last = Math.min(last, first + MORE_LINES - 1);
  if (direction === "up") first = Math.max(first, last - MORE_LINES + 1);
  const file = gap.closest(".file");
  const reply = await load(gap, "lines", { new: file.dataset.new, first, last, shift: gap.dataset.shift });
  if (!reply) return;
  const rows = parse(reply.html);
  const topRow = $(".line", rows);
  const hadFocus = gap.contains(document.activeElement);
  const left = gap.dataset.last - gap.dataset.first - (last - first);
  // With nothing left out, the bar stays beside its hunk, for the sake of its links.
  if (direction === "up" && left) {
    gap.after(rows);
    gap.dataset.last = first - 1;
  } else {
    gap.before(rows);
    gap.dataset.first = last + 1;
  }
  $("code", gap).replaceChildren();
  if (left) $("[data-more=all]", gap).textContent = `${left.toLocaleString("en")} line${left > 1 ? "s" : ""}`;
  else if ($(".steps", gap)) $(".more", gap).replaceChildren();
  else gap.remove();
  if (hadFocus && !left && topRow) Object.assign(topRow, { tabIndex: -1 }).focus({ preventScroll: true });
  arrived(file);
}

async function loadWhole(button) {
  const file = button.closest(".file");
  const query = { old: file.dataset.old, new: file.dataset.new, text: button.dataset.load };
  const reply = await load(button, "file", query);
  if (!reply) return;
  if (reply.binary) {
    button.previousElementSibling.textContent = "A binary file.";
    button.dataset.load = "true";
    button.textContent = "Show as text";
    return;
  }
  const code = Object.assign(document.createElement("div"), { className: "code" });
  code.append(parse(reply.html));
  file.append(code);
  $("summary", file).focus({ preventScroll: true });
  button.remove();
  arrived(file);
}

document.addEventListener("click", ({ target }) => {
  if (target.dataset.more) expand(target.closest(".gap"), target.dataset.more);
  if (target.dataset.load) loadWhole(target);
});

// A file that is folded from its middle would leave the reader far below it.
document.addEventListener(
  "toggle",
  ({ target }) => {
    if (!target.matches(".file:not([open])") || !target.contains(document.activeElement)) return;
    target.scrollIntoView({ block: "nearest" });
  },
  true,
);

watchRows(document);
