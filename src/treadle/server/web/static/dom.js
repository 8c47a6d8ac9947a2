// What every script of the page uses. HTML comes from the server alone, and all else is text.

const TOAST_MS = 12000;
export const RETRY_MS = 1000;

export const $ = (selector, root = document) => root.querySelector(selector);
export const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
export const setOffline = (offline) => ($("#offline").hidden = !offline);

export function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

/** Puts times in the reader's zone. */
export function localizeTimes(root) {
  const style = { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" };
  for (const time of $$("time", root)) {
    time.textContent = new Date(time.dateTime).toLocaleString([], style);
  }
}

let toastTimer;
export function toast(text) {
  Object.assign($("#toast"), { textContent: text, hidden: !text });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("#toast").hidden = true), TOAST_MS);
}

/** Names a control by what it does, so one question's Allow is not the next one's. */
export function nameOf(control) {
  const form = control.form;
  const hidden = form ? $$("[type=hidden]", form).map((field) => field.value) : [];
  const target = [control.getAttribute("href"), form?.getAttribute("action"), form?.dataset.meant];
  return JSON.stringify([...target, hidden, control.name, control.textContent]);
}

/** What the tab keeps across reloads. A full or forbidden storage keeps nothing, and breaks nothing. */
export const kept = {
  get(key) {
    try {
      return JSON.parse(sessionStorage.getItem(key));
    } catch {
      return null;
    }
  },
  set(key, value) {
    try {
      if (value === null) sessionStorage.removeItem(key);
      else sessionStorage.setItem(key, JSON.stringify(value));
    } catch {}
  },
};
