// The list of voices, and the card that adds and deletes them.

import { clones } from "./model.js";
import { record } from "./recorder.js";

const $ = (id) => document.getElementById(id);
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

function option({ id, name, builtin }) {
  const made = new Option(name, id);
  if (!builtin) made.dataset.stored = "true";
  return made;
}

/** Gives the function that reads the server's voices again. */
export function setUpVoices(api, attempt) {
  let shown = ""; // the voices, as JSON
  let [asked, answered] = [0, 0]; // of the requests for them
  let clip = null;
  let recording = null; // { stopper, ended } while the microphone is in use

  async function list() {
    const turn = ++asked;
    const voices = await api.voices();
    if (turn < answered) return; // a later answer has overtaken it
    answered = turn;
    if (JSON.stringify(voices) === shown) return; // an open menu and the keyboard's focus stay as they are
    shown = JSON.stringify(voices);
    const [chosen] = $("voice").selectedOptions;
    $("voice").replaceChildren(...voices.map(option));
    $("added").replaceChildren(...voices.filter((voice) => !voice.builtin).map(row));
    if (!chosen) return;
    if (voices.some(({ id }) => id === chosen.value)) $("voice").value = chosen.value;
    else {
      select(voices[0].id);
      $("speak-error").textContent = `The voice “${chosen.text}” was deleted, so “${voices[0].name}” is selected.`;
    }
  }

  function select(id) {
    $("voice").value = id;
    $("voice").dispatchEvent(new Event("input", { bubbles: true }));
  }

  function row(voice) {
    const button = element("button", { textContent: "Delete", ariaLabel: `Delete ${voice.name}` });
    button.onclick = () => {
      if (!confirm(`Delete “${voice.name}” and its clip from the server?`)) return;
      const refusal = { undone: `“${voice.name}” was not deleted.`, button: "Delete" };
      attempt($("voice-error"), () => remove(voice), refusal);
    };
    const item = element("li");
    item.append(element("bdi", { textContent: voice.name }), button);
    return item;
  }

  function report(status, warnings = []) {
    $("voice-status").textContent = status;
    $("warnings").replaceChildren(...warnings.map((textContent) => element("li", { textContent })));
  }

  function setClip(file) {
    clip = file;
    URL.revokeObjectURL($("clip").src);
    if (file) $("clip").src = URL.createObjectURL(file);
    else $("clip").pause();
    $("clip").hidden = !file;
    $("clip-name").textContent = file?.name ?? "";
  }

  async function remove(voice) {
    report("");
    let status = `Deleted “${voice.name}”.`;
    await api.removeVoice(voice.id).catch((error) => {
      if (error.code !== "voice_not_found") throw error;
      status = `“${voice.name}” had already been deleted.`;
    });
    if ($("voice").value === voice.id) select($("voice").options[0].value);
    await list();
    report(status);
    $("add-title").focus({ preventScroll: true });
  }

  /** Only the server knows whether a name is taken. Gives null if it is, and the user keeps the voice that has it. */
  async function store(name, file, transcript) {
    try {
      return await api.addVoice(name, file, transcript, false);
    } catch (error) {
      if (error.code !== "voice_exists") throw error;
    }
    await list();
    if (!confirm(`Replace the voice “${name}”? The server has one of that name, and its clip would be lost.`)) return null;
    return api.addVoice(name, file, transcript, true);
  }

  async function add() {
    recording?.stopper.abort();
    await recording?.ended;
    if (!clip) throw new Error("Record or upload a clip first.");
    const name = $("name").value.trim();
    if (!name) throw new Error("Give the voice a name.");
    report("Adding…");
    const voice = await store(name, clip, $("transcript").value.trim()).finally(() => report(""));
    if (!voice) return report(`Nothing was added, and “${name}” is as it was.`);
    $("voice-form").reset();
    setClip(null);
    await list();
    select(voice.id);
    const stored = `Stored and selected “${voice.name}”, but this model can't clone it.`;
    report(clones() ? `Added and selected “${voice.name}”.` : stored, voice.warnings);
  }

  async function recordClip() {
    report("");
    $("stop").click(); // or the microphone would hear the page
    $("clip").pause();
    $("record").classList.add("recording");
    $("record").textContent = "Finish";
    $("choose").disabled = true;
    const stopper = new AbortController();
    const onTime = (seconds) => ($("clip-name").textContent = `Recording: ${Math.floor(seconds)} s`);
    recording = { stopper, ended: record(stopper.signal, onTime).then((file) => setClip(file ?? clip)) };
    try {
      await recording.ended;
    } finally {
      recording = null;
      $("record").classList.remove("recording");
      $("record").textContent = "Record";
      $("choose").disabled = false;
    }
  }

  $("record").onclick = () => (recording ? recording.stopper.abort() : attempt($("voice-error"), recordClip));
  $("choose").onclick = () => $("file").click();
  $("file").onchange = () => {
    const [file] = $("file").files;
    if (!file) return;
    report("");
    setClip(file);
    $("name").value ||= file.name.replace(/\.[^.]*$/, "");
    $("file").value = ""; // so that the same file can be chosen again
  };
  $("voice-form").onsubmit = (event) => {
    event.preventDefault();
    if ($("add").ariaDisabled) return;
    $("add").ariaDisabled = "true"; // `disabled` would drop the keyboard's focus
    const refusal = { undone: "The voice was not added.", button: "Add voice" };
    attempt($("voice-error"), add, refusal).finally(() => ($("add").ariaDisabled = null));
  };
  return list;
}
