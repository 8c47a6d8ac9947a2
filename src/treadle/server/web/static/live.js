// Keeps the `data-live` parts of a page up to date. Only what the server renders differently is
// replaced, so all else keeps its focus, its typing, its scrolling and its folding.

import { $, $$, localizeTimes, nameOf, parse, setOffline, sleep } from "./dom.js";
import { restoreDrafts } from "./drafts.js";
import { steadily } from "./taps.js";

const REFRESH_MS = 2500;
const WATCH_MS = 400;
const PAUSE_MS = 200;
const NEAR_END_PX = 80;
// What is inside these is their value.
const WHOLE = "textarea, select, time";

/** A reader at the end of a conversation stays at its end. Sending a message begins one. */
let conversing = false;
export function goToEnd() {
  conversing = true;
  scrollTo(0, document.body.scrollHeight);
}

/** Changes the page under the reader. */
export function changing(change) {
  const atEnd = conversing && innerHeight + scrollY >= document.body.scrollHeight - NEAR_END_PX;
  steadily(() => {
    change();
    if (atEnd) goToEnd();
  });
}

// Each element as the server rendered it. One that a script has added has no entry, and stays.
const rendered = new WeakMap();

function pair(element, original) {
  rendered.set(element, original);
  [...element.children].forEach((child, at) => pair(child, original.children[at]));
  return element;
}

/** Notes how the server rendered a region, before any script changes it. */
export const track = (region) => pair(region, region.cloneNode(true));

const hasSameTag = (one, other) => one.cloneNode().isEqualNode(other.cloneNode());

function morph(parent, fresh) {
  const old = [...parent.children].filter((child) => rendered.has(child));
  const take = (fits) => {
    const at = old.findIndex((child) => fits(rendered.get(child)));
    return at < 0 ? null : old.splice(at, 1)[0];
  };
  const nodes = [...fresh.childNodes];
  const same = nodes.map((node) => node.tagName && take((each) => each.isEqualNode(node)));
  const wanted = nodes.map((node, at) => {
    if (!node.tagName) return node.cloneNode();
    if (same[at]) return same[at];
    const like = !node.matches(WHOLE) && take((each) => hasSameTag(each, node));
    return like ? morph(like, node) : pair(document.importNode(node, true), node);
  });
  for (const node of [...old, ...[...parent.childNodes].filter((it) => !it.tagName)]) node.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    while (next && !rendered.has(next)) next = next.nextSibling;
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
  rendered.set(parent, fresh);
  return parent;
}

function update(region, fresh) {
  if (rendered.get(region)?.isEqualNode(fresh)) return;
  if (!rendered.has(region)) track(region);
  const focused = region.contains(document.activeElement) ? document.activeElement : null;
  const name = focused && nameOf(focused);
  changing(() => {
    morph(region, fresh);
    localizeTimes(region);
    restoreDrafts(region);
  });
  // The next Enter must not press what has only taken the place of the focused control.
  if (focused && (document.activeElement !== focused || nameOf(focused) !== name)) {
    const twin = $$("a, button, input, textarea", region).find((each) => nameOf(each) === name);
    (twin ?? $("main")).focus({ preventScroll: true });
  }
}

let refreshing = false;
let stale = false;
let version = "";
export async function refresh() {
  stale = true;
  if (refreshing || !$("[data-live]")) return;
  refreshing = true;
  while (stale) {
    stale = false;
    try {
      const headers = version ? { "If-None-Match": version } : {};
      const response = await fetch($("main").dataset.source ?? location.href, { headers });
      // What has just been deleted from this page is about to be left anyway.
      const isGone = response.status === 404 && !$("form[aria-busy]");
      if (response.status === 401 || isGone) return location.reload();
      const page = parse(await response.text());
      version = response.headers.get("ETag") ?? "";
      setOffline(response.status >= 500);
      for (const region of $$("[data-live]")) {
        const fresh = $(`[data-live="${region.dataset.live}"]`, page);
        if (fresh) update(region, fresh);
      }
    } catch {
      setOffline(true);
    }
    await sleep(PAUSE_MS);
  }
  refreshing = false;
}

/** Keeps an element like the one at its `data-watch` address, until that has no such address. */
export async function watch(region) {
  track(region);
  while (region.isConnected && region.dataset.watch) {
    await sleep(WATCH_MS);
    const text = await fetch(region.dataset.watch).then((got) => got.text(), () => "");
    const fresh = parse(text).getElementById(region.id);
    if (!fresh) continue;
    update(region, fresh);
    if (!fresh.dataset.watch) delete region.dataset.watch;
  }
}

/** Follows a choice within a `data-in-place` part by changing only what differs. */
document.addEventListener("click", async (event) => {
  const link = event.target.closest("[data-in-place] .choices a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  // Until it has come, the form would still be sent as the other choice.
  const [region, address] = [link.closest("[data-in-place]"), link.href];
  for (const form of $$("form", region)) form.ariaBusy = "true";
  const text = await fetch(address).then((got) => got.text(), () => "");
  const fresh = $("[data-in-place]", parse(text));
  if (!fresh) return location.assign(address);
  update(region, fresh);
  for (const form of $$("form", region)) form.ariaBusy = null;
  history.replaceState(null, "", address);
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
setInterval(() => document.hidden || refresh(), REFRESH_MS);
