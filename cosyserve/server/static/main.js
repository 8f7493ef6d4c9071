// Joins the cards, puts their errors into words, and keeps up with what the server has.

import { Api, KeyError } from "./api.js";
import { setUpKey } from "./key.js";
import { showModel } from "./model.js";
import { setUpSpeaking } from "./speak.js";
import { setUpVoices } from "./voices.js";

const $ = (id) => document.getElementById(id);
const api = new Api();

function clearErrors(within = document) {
  for (const place of within.querySelectorAll("section .error")) place.textContent = "";
}

/**
 * Runs what the user asked for, once. If it needs a key, `undone` says what didn't happen.
 * Only speech may be asked for again with the key, by `speaks`: nothing that changes the server is ever repeated.
 */
async function attempt(errorPlace, action, { undone = "", speaks = false } = {}) {
  clearErrors();
  key.forgetSpeech();
  try {
    await action();
  } catch (error) {
    errorPlace.textContent = error instanceof KeyError ? undone : error.message;
    if (error instanceof KeyError) key.ask(error.message, speaks);
    else errorPlace.scrollIntoView({ block: "nearest" });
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
});
const listVoices = setUpVoices(api, attempt);
setUpSpeaking(api, attempt, refreshQuietly);

for (const card of document.querySelectorAll("section")) card.addEventListener("input", () => clearErrors(card));
addEventListener("focus", refreshQuietly);
document.addEventListener("visibilitychange", () => document.hidden || refreshQuietly());
$("voice").onfocus = refreshQuietly;
attempt($("load-error"), refresh);
