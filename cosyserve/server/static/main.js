// Joins the cards, puts their errors into words, and keeps up with what the server has.

import { Api, KeyError } from "./api.js";
import { setUpKey } from "./key.js";
import { showModel } from "./model.js";
import { setUpSpeaking } from "./speak.js";
import { setUpVoices } from "./voices.js";

const $ = (id) => document.getElementById(id);
const MENU_KEYS = [" ", "Enter", "F4", "ArrowDown", "ArrowUp"]; // each opens a menu on some system
const api = new Api();
let refused = null; // `{ errorPlace, message }` of a change that needed the key, to show once that is in

function clearErrors(within = document) {
  for (const place of within.querySelectorAll("section .error")) place.textContent = "";
}

function showError(place, message) {
  place.textContent = message;
  place.scrollIntoView({ block: "nearest" });
}

/**
 * Runs what the user asked for, once. If it needs a key, `undone` says what didn't happen, and `button` what does it.
 * Only speech may be asked for again with the key, by `speaks`: nothing that changes the server is ever repeated.
 */
async function attempt(errorPlace, action, { undone = "", button = "", speaks = false } = {}) {
  clearErrors();
  refused = null;
  key.forgetSpeech();
  try {
    await action();
  } catch (error) {
    if (!(error instanceof KeyError)) return showError(errorPlace, error.message);
    if (undone) {
      refused = { errorPlace, message: `${undone} Press ${button} again.` };
      errorPlace.textContent = `${undone} Enter the API key, then press ${button} again.`;
    }
    key.ask(error.message, speaks, undone);
  }
}

async function refresh() {
  await Promise.all([api.model().then(showModel), listVoices()]);
  $("load-error").textContent = "";
}

/** Nobody asked for it, so its failure interrupts nobody. */
const refreshQuietly = () => refresh().catch(() => {});

const key = setUpKey(api, (speaks) => {
  clearErrors();
  refreshQuietly();
  if (speaks) $("speak-form").requestSubmit();
  if (!refused) return;
  showError(refused.errorPlace, refused.message);
  refused.errorPlace.focus({ preventScroll: true });
});
const listVoices = setUpVoices(api, attempt);
setUpSpeaking(api, attempt, refreshQuietly);

for (const card of document.querySelectorAll("section")) card.addEventListener("input", () => clearErrors(card));
addEventListener("focus", refreshQuietly);
document.addEventListener("visibilitychange", () => document.hidden || refreshQuietly());
$("voice").onfocus = $("voice").onpointerdown = refreshQuietly;
$("voice").onkeydown = (event) => {
  if (MENU_KEYS.includes(event.key) && !event.repeat) refreshQuietly();
};
attempt($("load-error"), refresh);
