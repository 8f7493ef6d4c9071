// The card that speaks.

import { clones } from "./model.js";
import { Player, RATE } from "./player.js";
import { Waveform } from "./waveform.js";
import { Words } from "./words.js";

const $ = (id) => document.getElementById(id);
const SKIPPED_IN_HEADER = 100; // characters; the server sends no more
const FAULTS = { skipped: "skipped", repeated: "repeated", run_on: "ran on after" };
const FAULTS_SHOWN = 5;

function request() {
  const [speed, seed] = [$("speed").valueAsNumber, $("seed").valueAsNumber];
  if (!$("text").value.trim()) throw new Error("Type some text first.");
  return {
    input: $("text").value,
    voice: $("voice").value || undefined,
    speed: speed === 1 ? undefined : speed,
    seed: Number.isNaN(seed) ? undefined : seed,
    instructions: (!$("manner").hidden && $("instructions").value.trim()) || undefined,
  };
}

/** What the take lacks of what was asked for. */
function shortfall({ skipped, faults, cut }, voice) {
  const more = [...skipped].length >= SKIPPED_IN_HEADER ? "…" : "";
  const places = faults.slice(0, FAULTS_SHOWN).map(({ kind, text }) => `${FAULTS[kind]} “${text}”`);
  if (faults.length > FAULTS_SHOWN) places.push(`${faults.length - FAULTS_SHOWN} more`);
  return [
    voice?.dataset.stored && !clones() && `This model can't clone, so this is its own voice, not “${voice.text}”.`,
    skipped && `This model can't speak all of the text. It left out: ${skipped}${more}`,
    faults.length && `The model lost its place: ${places.join("; ")}. Another seed may do better.`,
    cut && "The model ran into its limit of tokens, so some of the text may be cut off.",
  ].filter(Boolean).join(" ");
}

function save(blob, name) {
  const href = URL.createObjectURL(blob);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** `refresh` reads the server's voices again. */
export function setUpSpeaking(api, attempt, refresh) {
  const waveform = new Waveform($("waveform"));
  const words = new Words($("words"));
  const player = new Player(() => show(stream ? "Waiting for more audio…" : ending()));
  let stream = null; // the AbortController of the request under way
  let take = {}; // as `begin` makes it; `fileName` once there is sound worth keeping; `subtitles` once it is whole
  let timer;

  function ending() {
    if (take.skipped) return "Some text was not spoken.";
    if (take.faults?.length || take.cut) return "Not spoken as written.";
    return words.count ? "Done." : "There were no words to speak.";
  }

  function show(status) {
    if ($("status").textContent !== status) $("status").textContent = status;
    const focused = document.activeElement;
    $("stop").disabled = !stream && !player.playing;
    $("replay").disabled = $("download").disabled = !!stream || !take.fileName;
    $("subtitles").disabled = !!stream || !take.subtitles;
    $("keep-seed").disabled = !take.seed;
    if (focused.disabled) $("speak").focus({ preventScroll: true });
    draw();
  }

  function draw() {
    clearTimeout(timer);
    waveform.draw(player.position);
    words.light(player.playing ? player.position / RATE : null);
    if (player.playing) timer = setTimeout(draw, 40);
  }

  function hideCurl() {
    $("command").hidden = true;
    $("copied").textContent = "";
  }

  /** Only once the server has taken the request, so that a refusal leaves the last take. */
  function begin({ seed, skipped }, text, voice) {
    take = { stream, seed, skipped, faults: [] };
    player.clear();
    waveform.clear();
    words.begin(text);
    for (const id of ["first-audio", "length", "made-in"]) $(id).textContent = "–";
    $("take-seed").textContent = seed ?? "–";
    $("told").textContent = shortfall(take, voice);
    show("Waiting for the first audio…");
    $("words").scrollIntoView({ block: "nearest" });
  }

  function addFaults({ faults = [], cut }, voice) {
    const { top, bottom } = $("words").getBoundingClientRect();
    take.faults.push(...faults);
    take.cut = cut;
    $("told").textContent = shortfall(take, voice); // which pushes the words down
    if (top >= 0 && bottom <= innerHeight) $("words").scrollIntoView({ block: "nearest" });
  }

  async function speak() {
    const asked = request();
    $("stop").click();
    player.wake();
    const { signal } = (stream = new AbortController());
    const [began, [voice]] = [performance.now(), $("voice").selectedOptions];
    let subtitles = "";
    hideCurl();
    show("Waiting for the first audio…");
    try {
      for await (const part of api.speech(asked, signal)) {
        if ("seed" in part) begin(part, asked.input, voice);
        if (part.faults?.length || part.cut) addFaults(part, voice);
        if (part.words) words.push(part.words);
        subtitles += part.subtitles ?? "";
        if (!part.samples) continue;
        if (!player.length) $("first-audio").textContent = `${Math.round(performance.now() - began)} ms`;
        player.push(part.samples);
        waveform.push(part.samples);
        $("length").textContent = `${(player.length / RATE).toFixed(1)} s`;
        show("Playing…");
      }
    } catch (error) {
      if (signal.aborted) return; // by Stop or by a newer request, which has the card now
      stream = null;
      player.stop();
      show("");
      if (error.code === "voice_not_found") refresh();
      throw error;
    }
    stream = null;
    Object.assign(take, { fileName: "speech.wav", subtitles });
    $("made-in").textContent = `${((performance.now() - began) / 1000).toFixed(1)} s`;
    show(player.playing ? "Playing…" : ending());
  }

  async function copy() {
    $("curl").textContent = api.curl(request());
    $("curl-key").hidden = !api.needsKey;
    $("command").hidden = false;
    try {
      await navigator.clipboard.writeText($("curl").textContent);
      $("copied").textContent = "Copied.";
    } catch {
      getSelection().selectAllChildren($("curl")); // a page on plain HTTP has no clipboard
      $("copied").textContent = "The command is selected below: copy it from there.";
    }
  }

  $("speak-form").onsubmit = (event) => {
    event.preventDefault();
    attempt($("speak-error"), speak, { speaks: true });
  };
  $("speak-form").onkeydown = (event) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    $("speak-form").requestSubmit();
  };
  $("speak-form").oninput = hideCurl; // it no longer is this request
  document.addEventListener("keydown", (event) => event.key === "Escape" && !event.isComposing && $("stop").click());

  $("stop").onclick = () => {
    if (stream === take.stream && player.length) take.fileName = "speech-stopped.wav";
    stream?.abort();
    stream = null;
    player.stop();
    show("Stopped.");
  };

  $("replay").onclick = () => {
    player.replay();
    show("Playing…");
  };

  $("keep-seed").onclick = () => {
    $("seed").value = take.seed;
    $("seed").dispatchEvent(new Event("input", { bubbles: true }));
    $("seed").focus();
  };

  $("download").onclick = () => save(player.wav(), take.fileName);
  $("subtitles").onclick = () => save(new Blob([take.subtitles], { type: "application/x-subrip" }), "speech.srt");
  $("copy").onclick = () => $("speak-form").reportValidity() && attempt($("speak-error"), copy);
}
