// The server's routes. Paths are relative, so the page also works under a proxy's prefix.

const SPEECH = "v1/audio/speech";
const VOICES = "v1/audio/voices";
const EVENTS = { response_format: "pcm", stream_format: "sse", timestamps: true, subtitle_format: "srt" };
const BROKEN = "The audio broke off before its end.";

export class KeyError extends Error {}

const shellQuote = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function samplesOf(base64) {
  const text = atob(base64);
  return new Int16Array(new Uint8Array(text.length).map((_, at) => text.charCodeAt(at)).buffer);
}

/** Yields server-sent events until the connection ends, in whichever way. */
async function* eventsOf(response) {
  const [reader, decoder] = [response.body.getReader(), new TextDecoder()];
  let spare = ""; // a read can end inside an event
  for (;;) {
    const { done, value } = await reader.read().catch(() => ({ done: true }));
    if (done) return;
    const lines = (spare + decoder.decode(value, { stream: true })).split("\n");
    spare = lines.pop();
    for (const line of lines) if (line.startsWith("data: ")) yield JSON.parse(line.slice(6));
  }
}

export class Api {
  needsKey = false;
  #key = "";
  #names = new Map(); // of every voice that was ever listed, by id

  /** Yields `{ seed, skipped }`, then each `{ samples }`, `{ words, faults }`, `{ subtitles }` and `{ cut }`, or throws. */
  async *speech(request, signal) {
    const body = JSON.stringify({ ...request, ...EVENTS });
    const headers = { "Content-Type": "application/json" };
    const response = await this.#call(SPEECH, { method: "POST", headers, body, signal });
    signal.throwIfAborted();
    const skipped = decodeURIComponent(response.headers.get("x-skipped-text") ?? "");
    yield { seed: response.headers.get("x-seed"), skipped };
    let whole = false;
    for await (const event of eventsOf(response)) {
      signal.throwIfAborted();
      if (event.type === "speech.audio.delta") yield { samples: samplesOf(event.audio) };
      if (event.type === "speech.words") yield { words: event.words, faults: event.faults };
      if (event.type === "speech.subtitles") yield { subtitles: event.text };
      if (event.type === "error") throw new Error(`${BROKEN} ${this.#inWords(event.error)}`);
      if (event.finish_reason === "length") yield { cut: true };
      whole = event.type === "speech.audio.done";
    }
    signal.throwIfAborted();
    if (!whole) throw new Error(`${BROKEN} The server's log may say why.`);
  }

  /** The same speech for a POSIX shell. It names the key's variable, so that it is safe to share. */
  curl(request) {
    return [
      `curl -fsS ${shellQuote(new URL(SPEECH, document.baseURI).href)}`,
      ...(this.needsKey ? ['-H "Authorization: Bearer ${COSYSERVE_API_KEY:?set it to your API key}"'] : []),
      "-H 'Content-Type: application/json' -o speech.wav",
      `-d ${shellQuote(JSON.stringify({ ...request, response_format: "wav" }))}`,
    ].join(" \\\n  ");
  }

  /** Keeps the key only if the server takes it. */
  async useKey(key) {
    if (/[^ -~]/.test(key)) throw new KeyError("That isn't an API key: a key has only ASCII characters.");
    await this.#call("v1/models", {}, key);
    this.#key = key;
  }

  /** The first route tells whether the server wants a key, and the second is usually open without one. */
  async model() {
    try {
      return (await (await this.#call("v1/models")).json()).data[0];
    } catch (error) {
      if (!(error instanceof KeyError)) throw error;
      return (await (await this.#call("v1/audio/models")).json()).models[0];
    }
  }

  async voices() {
    const { voices } = await (await this.#call(VOICES)).json();
    for (const { id, name } of voices) this.#names.set(id, name);
    return voices;
  }

  /** Without `replace`, a name that is taken is an error whose `code` is voice_exists. */
  async addVoice(name, clip, transcript, replace) {
    const body = new FormData();
    body.set("name", name);
    body.set("replace", replace);
    if (transcript) body.set("transcript", transcript);
    body.set("audio_sample", clip);
    return (await this.#call(VOICES, { method: "POST", body })).json();
  }

  async removeVoice(id) {
    await this.#call(`${VOICES}/${encodeURIComponent(id)}`, { method: "DELETE" });
  }

  async #call(path, options = {}, key = this.#key) {
    const headers = { ...options.headers, ...(key && { Authorization: `Bearer ${key}` }) };
    const response = await fetch(path, { ...options, headers }).catch(() => {
      throw new Error("The server can't be reached. Check that it is running, and try again.");
    });
    if (response.ok) return response;
    if (response.status === 401) {
      this.needsKey = true;
      throw new KeyError(key ? "The server refused that API key." : "This server needs an API key.");
    }
    const problem = (await response.json().catch(() => null))?.error; // a proxy's error is seldom JSON
    if (!problem?.message) throw new Error(`The server answered with status ${response.status}.`);
    throw Object.assign(new Error(this.#inWords(problem)), { code: problem.code });
  }

  /** The page asks for voices by id, and its user knows them by name. */
  #inWords({ message }) {
    return message.replace(/'(voice_[0-9a-f]{24})'/g, (quoted, id) =>
      this.#names.has(id) ? `“${this.#names.get(id)}”` : quoted,
    );
  }
}
