// The server's routes. Paths are relative, so the page also works under a proxy's prefix.

const SPEECH = "v1/audio/speech";
const VOICES = "v1/audio/voices";

export class KeyError extends Error {}

const shellQuote = (text) => `'${text.replaceAll("'", "'\\''")}'`;

export class Api {
  key = "";

  /** Yields Int16Arrays as they arrive. Throws if the stream breaks off. `told` first gets the seed and any skipped text. */
  async *speech(request, signal, told) {
    const body = JSON.stringify({ ...request, response_format: "pcm" });
    const headers = { "Content-Type": "application/json" };
    const response = await this.#call(SPEECH, { method: "POST", headers, body, signal });
    signal.throwIfAborted();
    told(response.headers.get("x-seed"), decodeURIComponent(response.headers.get("x-skipped-text") ?? ""));
    const reader = response.body.getReader();
    const broken = new Error("The audio broke off before its end. The server's log may say why.");
    let spare = new Uint8Array(); // a read can end inside a sample
    let count = 0;
    for (;;) {
      const { done, value } = await reader.read().catch(() => Promise.reject(broken));
      signal.throwIfAborted();
      if (done) break;
      const bytes = new Uint8Array(spare.length + value.length);
      bytes.set(spare);
      bytes.set(value, spare.length);
      const samples = new Int16Array(bytes.buffer, 0, bytes.length >> 1);
      spare = bytes.slice(samples.byteLength);
      count += samples.length;
      if (samples.length) yield samples;
    }
    if (spare.length || !count) throw broken;
  }

  /** The same request for a POSIX shell. It names the key's variable, so that it is safe to share. */
  curl(request) {
    return [
      `curl -fsS ${shellQuote(new URL(SPEECH, document.baseURI).href)}`,
      ...(this.key ? ['-H "Authorization: Bearer $COSYSERVE_API_KEY"'] : []),
      "-H 'Content-Type: application/json' -o speech.wav",
      `-d ${shellQuote(JSON.stringify({ ...request, response_format: "wav" }))}`,
    ].join(" \\\n  ");
  }

  async voices() {
    return (await (await this.#call(VOICES)).json()).voices;
  }

  async addVoice(name, clip, transcript) {
    const body = new FormData();
    body.set("name", name);
    if (transcript) body.set("transcript", transcript);
    body.set("audio_sample", clip);
    return (await this.#call(VOICES, { method: "POST", body })).json();
  }

  async removeVoice(id) {
    await this.#call(`${VOICES}/${encodeURIComponent(id)}`, { method: "DELETE" });
  }

  async #call(path, options = {}) {
    if (/[^ -~]/.test(this.key)) throw new KeyError("That isn't an API key: a key has only ASCII characters.");
    const headers = { ...options.headers, ...(this.key && { Authorization: `Bearer ${this.key}` }) };
    const response = await fetch(path, { ...options, headers }).catch(() => {
      throw new Error("The server can't be reached. Check that it is running, and try again.");
    });
    if (response.ok) return response;
    if (response.status === 401) {
      throw new KeyError(this.key ? "The server refused that API key." : "This server needs an API key.");
    }
    const answer = await response.json().catch(() => null); // a proxy's error is seldom JSON
    throw new Error(answer?.error?.message ?? `The server answered with status ${response.status}.`);
  }
}
