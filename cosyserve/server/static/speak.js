// The card that speaks.

import { Player, RATE } from "./player.js";
import { Waveform } from "./waveform.js";

const $ = (id) => document.getElementById(id);

function request() {
  const [speed, seed] = [$("speed").valueAsNumber, $("seed").valueAsNumber];
  return {
    input: $("text").value,
    voice: $("voice").value || undefined,
    speed: speed === 1 ? undefined : speed,
    seed: Number.isNaN(seed) ? undefined : seed,
    instructions: $("instructions").value.trim() || undefined,
  };
}

function tell(seed, skipped) {
  const left = skipped && `This model can't speak all of the text. It left out: ${skipped}`;
  $("told").textContent = [seed && `The seed was ${seed}.`, left].filter(Boolean).join(" ");
}

export function setUpSpeaking(api, attempt) {
  const waveform = new Waveform($("waveform"));
  const player = new Player(() => show(stream ? "Waiting for more audio…" : "Done."));
  let stream = null; // the AbortController of the request under way
  let fileName = null; // null unless there is sound worth keeping
  let timer;

  function show(status) {
    if ($("status").textContent !== status) $("status").textContent = status;
    const focused = document.activeElement;
    $("stop").disabled = !stream && !player.playing;
    $("replay").disabled = $("download").disabled = !fileName;
    if (focused.disabled) $("speak").focus({ preventScroll: true });
    draw();
  }

  function draw() {
    clearTimeout(timer);
    waveform.draw(player.position);
    if (player.playing) timer = setTimeout(draw, 50);
  }

  async function speak() {
    stream?.abort();
    const { signal } = (stream = new AbortController());
    const began = performance.now();
    fileName = null;
    player.clear();
    waveform.clear();
    for (const id of ["first-audio", "length", "made-in"]) $(id).textContent = "–";
    tell();
    show("Waiting for the first audio…");
    try {
      for await (const samples of api.speech(request(), signal, tell)) {
        if (!player.length) $("first-audio").textContent = `${Math.round(performance.now() - began)} ms`;
        player.push(samples);
        waveform.push(samples);
        $("length").textContent = `${(player.length / RATE).toFixed(1)} s`;
        show("Playing…");
      }
    } catch (error) {
      if (signal.aborted) return; // by Stop or by a newer request, which has the card now
      stream = null;
      player.stop();
      show("");
      throw error;
    }
    stream = null;
    fileName = "speech.wav";
    $("made-in").textContent = `${((performance.now() - began) / 1000).toFixed(1)} s`;
    show(player.playing ? "Playing…" : "Done.");
  }

  $("speak-form").onsubmit = (event) => {
    event.preventDefault();
    attempt($("speak-error"), speak);
  };
  $("speak-form").onkeydown = (event) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    $("speak-form").requestSubmit();
  };
  $("speak-form").oninput = () => ($("curl").hidden = true); // it no longer is this request
  document.addEventListener("keydown", (event) => event.key === "Escape" && !event.isComposing && $("stop").click());

  $("stop").onclick = () => {
    if (stream && player.length) fileName = "speech-stopped.wav";
    stream?.abort();
    stream = null;
    player.stop();
    show("Stopped.");
  };

  $("replay").onclick = () => {
    player.replay();
    show("Playing…");
  };

  $("download").onclick = () => {
    const href = URL.createObjectURL(player.wav());
    Object.assign(document.createElement("a"), { href, download: fileName }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  };

  $("copy").onclick = async () => {
    if (!$("speak-form").reportValidity()) return;
    $("curl").textContent = api.curl(request());
    $("curl").hidden = false;
    try {
      await navigator.clipboard.writeText($("curl").textContent);
      show("Copied.");
    } catch {
      getSelection().selectAllChildren($("curl")); // a page on plain HTTP has no clipboard
      show("The command is selected below: copy it from there.");
    }
  };
}
