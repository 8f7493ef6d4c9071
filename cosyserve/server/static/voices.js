// The list of voices, and the card that adds and deletes them.

import { record } from "./recorder.js";

const $ = (id) => document.getElementById(id);
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
const folded = (name) => name.normalize().toUpperCase(); // to the server, case makes no new name

export function setUpVoices(api, attempt) {
  let voices = [];
  let clip = null;
  let recording = null; // { stopper, ended } while the microphone is in use

  async function list(chosen = $("voice").value) {
    voices = await api.voices();
    $("voice").replaceChildren(...voices.map(({ id, name }) => new Option(name, id, false, id === chosen)));
    $("added").replaceChildren(...voices.filter((voice) => !voice.builtin).map(row));
  }

  function row(voice) {
    const button = element("button", { textContent: "Delete", ariaLabel: `Delete ${voice.name}` });
    button.onclick = () => {
      if (confirm(`Delete “${voice.name}” and its clip from the server?`)) attempt($("voice-error"), () => remove(voice));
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
    await api.removeVoice(voice.id);
    await list();
    report(`Deleted “${voice.name}”.`);
    $("name").focus({ preventScroll: true });
  }

  async function add() {
    recording?.stopper.abort();
    await recording?.ended;
    if (!clip) throw new Error("Record or upload a clip first.");
    const name = $("name").value.trim();
    const taken = voices.some((voice) => !voice.builtin && folded(voice.name) === folded(name));
    if (taken && !confirm(`Replace the voice “${name}”?`)) return;
    report("Adding…");
    const voice = await api.addVoice(name, clip, $("transcript").value.trim()).finally(() => report(""));
    $("voice-form").reset();
    setClip(null);
    await list(voice.id);
    report(`Added and selected “${voice.name}”.`, voice.warnings);
  }

  async function recordClip() {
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
    setClip(file);
    $("name").value ||= file.name.replace(/\.[^.]*$/, "");
    $("file").value = ""; // so that the same file can be chosen again
  };
  $("voice-form").onsubmit = (event) => {
    event.preventDefault();
    if ($("add").ariaDisabled) return;
    attempt($("voice-error"), () => {
      $("add").ariaDisabled = "true"; // `disabled` would drop the keyboard's focus
      return add().finally(() => ($("add").ariaDisabled = null));
    });
  };
  attempt($("voice-error"), list);
}
