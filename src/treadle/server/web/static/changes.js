// The review page: its file tree, viewed files, choosing lines, its dialogs and its keys.

import { listDrafts, startComment, stored } from "./changes_comments.js";
import { expand } from "./changes_files.js";
import { $, $$ } from "./dom.js";
import { post } from "./forms.js";

// A file's pinned header covers about this much.
const HEADER_PX = 36;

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

const isChange = (row) => row.matches("ins, del");
const rowsOf = (file) => (file?.open ? $$(".line, .gap", file) : []);

/** Finds the next or previous row that fits, from the focus or else from the top of the screen. */
function step(by, fits) {
  const focused = document.activeElement.closest(".file *");
  const from = focused && isInView(focused) ? focused : null;
  const start = files.indexOf(from?.closest(".file") ?? fileInView());
  const side = by > 0 ? Node.DOCUMENT_POSITION_FOLLOWING : Node.DOCUMENT_POSITION_PRECEDING;
  const isBeyond = (row) => {
    if (from) return from.compareDocumentPosition(row) & side;
    return by * (row.getBoundingClientRect().top - top() - HEADER_PX) > 0;
  };
  for (let at = start; files[at]; at += by) {
    const rows = fits(rowsOf(files[at]));
    const found = (by > 0 ? rows : rows.reverse()).find(isBeyond);
    if (found) return found;
  }
  return null;
}

const lines = (rows) => rows.filter((row) => row.matches(".line"));

function startsOfHunks(rows) {
  const marks = rows.filter((row) => isChange(row) || row.matches(".gap"));
  return marks.filter((row, at) => isChange(row) && !(at && isChange(marks[at - 1])));
}

function isInView(element) {
  const box = element.getBoundingClientRect();
  return box.bottom > 0 && box.top < innerHeight;
}

/** The bars above and below a row's hunk. */
function gapsAround(row) {
  const rows = rowsOf(row.closest(".file"));
  const [at, isGap] = [rows.indexOf(row), (each) => each.matches(".gap")];
  return [rows.slice(0, at).findLast(isGap), rows.slice(at).find(isGap)];
}

// The choice is shown for as long as something is being done with it.
document.addEventListener("focusin", ({ target }) => {
  if (target.closest(".line, .comment")) return;
  for (const row of $$(".chosen")) row.classList.remove("chosen");
});

// Dialogs

/** Asks where a pull request would go. Its form is not sent until the reader has been told. */
async function showDestination(line) {
  const form = line.closest("form");
  form.ariaBusy = "true";
  line.textContent = "Asking the remote where it would go…";
  const reply = await post(line.dataset.address, {});
  line.textContent = reply.error ? `${reply.error}\n${reply.hint ?? ""}` : reply.text;
  line.classList.toggle("stale", Boolean(reply.error));
  form.elements.base.value = reply.base ?? "";
  if (!reply.error) form.ariaBusy = null;
}

function openDialog(id) {
  const dialog = document.getElementById(id);
  if (!dialog || $("dialog[open]")) return;
  if (id === "send") listDrafts();
  if (id === "pr") showDestination($("#destination"));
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
  const comment = () => {
    if (row) return startComment(file, choose(row, row.matches(".chosen")));
    return file && startComment(file, []);
  };
  const line = (by) => () => focusRow(step(by, lines), shiftKey);
  const hunk = (by) => () => focusRow(step(by, startsOfHunks), false, "center");
  const actions = {
    j: line(1),
    k: line(-1),
    n: () => goTo(focused || $("#bar").getBoundingClientRect().top < 1 ? following(1) : file),
    p: () => goTo(following(-1)),
    "]": hunk(1),
    "[": hunk(-1),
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
      s: () => $(".steps > a:last-child", gapsAround(row)[0] ?? row)?.click(),
      e() {
        const [above, below] = gapsAround(row);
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
