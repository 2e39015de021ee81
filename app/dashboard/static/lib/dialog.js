// A question in a dialog, and a word on how it went.

import { h } from "./dom.js";

const TOAST_MS = 6000;

export const field = (label, input) => h("label", {}, h("span", {}, label), input);

/** `submit` gets the form's values. If it throws, the dialog stays open and says why. */
export function ask({ title, verb = title, failure = "Not saved", body, submit, onchange }) {
  const problem = h("p", { class: "problem", role: "alert" });
  const values = () => Object.fromEntries(new FormData(form));
  async function onsubmit(event) {
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    problem.textContent = "";
    try {
      await submit(values());
      dialog.close();
    } catch (error) {
      problem.textContent = `${failure}: ${error.message}`;
      if (!dialog.open) toast(problem.textContent, "critical");
    }
    form.ariaBusy = null;
  }
  const form = h("form", { onsubmit, oninput: () => onchange?.(values()) },
    h("h2", {}, title), body, problem,
    h("footer", {},
      h("button", { type: "button", onclick: () => dialog.close() }, "Cancel"),
      h("button", { class: "primary" }, verb)));
  const dialog = h("dialog", { "aria-label": title }, form);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.appendChild(dialog).showModal();
  onchange?.(values());
}

export function toast(text, kind = "good") {
  const shown = h("p", { class: `notice ${kind}` }, text);
  document.getElementById("toasts").replaceChildren(shown);
  setTimeout(() => shown.remove(), kind === "good" ? TOAST_MS : 3 * TOAST_MS);
}
