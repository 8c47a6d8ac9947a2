// The review page: its file tree, viewed files, choosing lines, its dialogs and its keys.

import { listDrafts, startComment, stored } from "./changes_comments.js";
import { expand } from "./changes_files.js";
import { $, $$ } from "./dom.js";

const files = $$(".file");
const tree = $("#tree");
const links = new Map($$("#tree a").map((link) => [link.hash.slice(1), link]));
const hasMouse = matchMedia("(hover: hover)");

new ResizeObserver(() => {
  document.documentElement.style.setProperty("--top", `${$("#bar").offsetHeight}px`);
}).observe($("#bar"));

// Viewed files. A mark is for one version of a file, so it goes when the file changes.

const versionOf = (file) => `${file.dataset.old} ${file.dataset.new}`;

function showViewed() {
  const viewed = stored.get("viewed") ?? {};
  const seen = files.filter((file) => {
    const is = viewed[file.id] === versionOf(file);
    $(".viewed input", file).checked = is;
    links.get(file.id).classList.toggle("seen", is);
    return is;
  });
  $("#viewed").textContent = files.length ? `${seen.length} of ${files.length} viewed` : "";
  return seen;
}

function setViewed(file, is) {
  stored.set("viewed", { ...stored.get("viewed"), [file.id]: is ? versionOf(file) : undefined });
  file.open = !is;
  if (is) file.scrollIntoView({ block: "nearest" });
  showViewed();
}

// The tree

function showTree(open) {
  tree.classList.toggle("open", open);
  $("#show-tree").ariaExpanded = String(open);
  if (open && $("#bar").getBoundingClientRect().top > 0) $("#bar").scrollIntoView();
}

function goTo(file) {
  if (!file) return;
  $("summary", file).focus({ preventScroll: true });
  file.scrollIntoView();
  // The rows above it get their true height only now that they are near.
  requestAnimationFrame(() => requestAnimationFrame(() => file.scrollIntoView()));
}

function openFile(id) {
  const file = document.getElementById(id);
  showTree(false);
  file.open = true;
  history.replaceState(null, "", `#${id}`);
  goTo(file);
}

/** Narrows the tree alone. No filter hides a diff. */
function find(text) {
  for (const link of links.values()) {
    link.parentNode.hidden = !link.title.toLowerCase().includes(text.trim().toLowerCase());
  }
  for (const folder of $$("details", tree).reverse()) {
    folder.parentNode.hidden = !$(":scope > ul > li:not([hidden])", folder);
    if (text) folder.open = true;
  }
}

const top = () => $("#bar").getBoundingClientRect().bottom;
const fileInView = () => files.find((file) => file.getBoundingClientRect().bottom > top() + 20);

let current;
function markCurrent() {
  const link = links.get(fileInView()?.id);
  if (!link || link === current) return;
  current?.removeAttribute("aria-current");
  (current = link).setAttribute("aria-current", "true");
  const [own, all] = [link.getBoundingClientRect(), tree.getBoundingClientRect()];
  if (own.height && (own.top < all.top + 48 || own.bottom > all.bottom)) {
    tree.scrollTop += own.top - all.top - all.height / 2;
  }
}

// Choosing lines

let anchor;

function choose(row, extend) {
  const file = row.closest(".file");
  if (!extend || anchor?.closest(".file") !== file) anchor = row;
  for (const each of $$(".chosen")) each.classList.remove("chosen");
  const all = anchor === row ? [row] : $$(".line", file);
  const ends = [all.indexOf(anchor), all.indexOf(row)];
  const rows = all.slice(Math.min(...ends), Math.max(...ends) + 1);
  for (const each of rows) each.classList.add("chosen");
  return rows;
}

function focusRow(row, extend = false, block = "nearest") {
  if (!row) return;
  choose(row, extend);
  row.tabIndex = -1;
  row.focus({ preventScroll: true });
  row.scrollIntoView({ block });
}

/** Finds the next or previous match from the focus, or else from the top of the screen. */
function step(selector, by) {
  const all = $$(`.file[open] ${selector}`);
  const from = document.activeElement.closest(".files *");
  if (from && isInView(from)) {
    const side = by > 0 ? Node.DOCUMENT_POSITION_FOLLOWING : Node.DOCUMENT_POSITION_PRECEDING;
    const at = all.indexOf(from);
    if (at >= 0) return all[at + by];
    return all[by > 0 ? "find" : "findLast"]((each) => from.compareDocumentPosition(each) & side);
  }
  const block = $$(".file[open] .rows").find((each) => each.getBoundingClientRect().bottom > top() + 60);
  const later = all.slice(all.findIndex((each) => block?.compareDocumentPosition(each) & Node.DOCUMENT_POSITION_FOLLOWING));
  return later.find((each) => each.getBoundingClientRect().top > top() + 40);
}

function isInView(element) {
  const box = element.getBoundingClientRect();
  return box.bottom > 0 && box.top < innerHeight;
}

/** The bar above a row's hunk, or the one below it. */
function gapNear(row, side) {
  let at = row.closest(".rows");
  while (at && !at.matches(".gap")) at = at[side];
  return at;
}

function nextHunk(by) {
  const firsts = $$(".file[open] .gap").map((gap) => {
    let block = gap.nextElementSibling;
    while (block?.matches(".rows") && !$("ins, del", block)) block = block.nextElementSibling;
    return block?.matches(".rows") ? $("ins, del", block) : null;
  });
  for (const row of firsts) row?.classList.add("first");
  focusRow(step(".first", by), false, "center");
}

// Dialogs

function openDialog(id) {
  const dialog = document.getElementById(id);
  if (!dialog || $("dialog[open]")) return;
  if (id === "send") listDrafts();
  // A choice to force is made each time anew.
  for (const box of $$("[name=force]", dialog)) box.checked = false;
  dialog.showModal();
}

document.addEventListener("sent", ({ target }) => {
  target.closest("dialog")?.close();
  $("#state").focus();
});

// An error's toast would be under the dialog.
new MutationObserver(() => $("#toast").hidden || $("dialog[open]")?.close()).observe($("#toast"), {
  childList: true,
});

// Taps and keys

document.addEventListener("click", (event) => {
  const { target } = event;
  const row = target.closest(".line");
  const link = target.closest("#tree a, a[data-reload]");
  if (row) {
    // With a mouse the numbers take a comment, and the code can be selected. A finger taps either.
    const onNumbers = target === row;
    if (!onNumbers && (hasMouse.matches || !getSelection().isCollapsed)) return;
    startComment(row.closest(".file"), choose(row, event.shiftKey));
  } else if (link?.hash && !(event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    openFile(link.hash.slice(1));
  } else if (target.closest("[data-comment-file]")) {
    startComment(target.closest(".file"), []);
  } else if (target.closest("[data-opens]")) {
    openDialog(target.closest("[data-opens]").dataset.opens);
  } else if (target.matches("[data-closes]")) {
    target.closest("dialog").close();
  } else if (target.id === "show-tree") {
    showTree(!tree.matches(".open"));
  }
});
document.addEventListener("mousedown", (event) => {
  if (event.shiftKey && event.target.matches(".line")) event.preventDefault();
});
document.addEventListener("change", ({ target }) => {
  if (target.matches(".viewed input")) setViewed(target.closest(".file"), target.checked);
});

function onKey({ key, shiftKey, target }) {
  const row = target.closest(".line");
  const focused = target.closest(".file");
  const file = focused && isInView(focused) ? focused : fileInView();
  const following = (by) => files[files.indexOf(file) + by];
  const comment = () => (row ? startComment(file, choose(row, row.matches(".chosen"))) : file && startComment(file, []));
  const line = (by) => () => focusRow(step(".line", by), shiftKey);
  const actions = {
    j: line(1),
    k: line(-1),
    n: () => goTo(focused || $("#bar").getBoundingClientRect().top < 1 ? following(1) : file),
    p: () => goTo(following(-1)),
    "]": () => nextHunk(1),
    "[": () => nextHunk(-1),
    c: comment,
    v() {
      if (!file) return;
      const is = !$(".viewed input", file).checked;
      setViewed(file, is);
      goTo(is ? (following(1) ?? file) : file);
    },
    t() {
      if (tree) showTree(true);
      $("#tree input")?.focus();
    },
    r: () => openDialog("send"),
    m: () => $("#state").focus(),
    "?": () => openDialog("keys"),
    ...(row && {
      arrowdown: line(1),
      arrowup: line(-1),
      enter: comment,
      s: () => $(".steps > a:last-child", gapNear(row, "previousElementSibling") ?? row)?.click(),
      e() {
        const [above, below] = ["previousElementSibling", "nextElementSibling"].map((side) => gapNear(row, side));
        if (above) expand(above, "up");
        if (below) expand(below, "down");
      },
    }),
  };
  actions[key.toLowerCase()]?.();
  return key.toLowerCase() in actions;
}

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && tree) showTree(false);
  if (event.key === "Enter" && event.target.matches("#tree input")) {
    event.preventDefault();
    return $("li:not([hidden]) > a", tree)?.click();
  }
  const isTyping = event.target.matches("textarea, input:not([type=checkbox])");
  // Some keyboards make brackets with AltGr, which reads as Ctrl and Alt, or with Option.
  const isModified = (event.ctrlKey || event.altKey || event.metaKey) && !"[]".includes(event.key);
  if (isTyping || isModified || event.metaKey || $("dialog[open]")) return;
  if (onKey(event)) event.preventDefault();
});

if (tree) {
  $("input", tree).addEventListener("input", ({ target }) => find(target.value));
  addEventListener("scroll", () => requestAnimationFrame(markCurrent), { passive: true });
  for (const file of showViewed()) file.open = false;
  for (const draft of $$(".files .comment:not(.sent)")) draft.closest(".file").open = true;
  if (links.has(location.hash.slice(1))) openFile(location.hash.slice(1));
  markCurrent();
}
