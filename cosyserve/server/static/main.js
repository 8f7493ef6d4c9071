// Joins the two cards, puts their errors into words, and asks for a key when the server does.

import { Api, KeyError } from "./api.js";
import { setUpSpeaking } from "./speak.js";
import { setUpVoices } from "./voices.js";

const $ = (id) => document.getElementById(id);
const api = new Api();
const awaitingKey = new Map(); // each card's last action that was refused, by the place for its errors

async function attempt(errorPlace, action) {
  errorPlace.textContent = "";
  try {
    await action();
  } catch (error) {
    errorPlace.textContent = error.message;
    if (!(error instanceof KeyError)) return;
    awaitingKey.set(errorPlace, action);
    $("key-form").hidden = false;
    $("key").focus();
    $("key").select();
  }
}

$("key-form").onsubmit = (event) => {
  event.preventDefault();
  api.key = $("key").value.trim();
  $("key-form").hidden = true;
  $("speak").focus();
  const refused = [...awaitingKey];
  awaitingKey.clear();
  for (const [errorPlace, action] of refused) attempt(errorPlace, action);
};

setUpSpeaking(api, attempt);
setUpVoices(api, attempt);
