// Plays 16-bit chunks back to back while more arrive.

export const RATE = 24000;
const LEAD = 0.06 * RATE; // frames from now to a start, so that the audio thread can't miss it
const AHEAD = 10 * RATE; // frames handed to Web Audio; the rest wait as 16-bit samples

export class Player {
  chunks = [];
  length = 0; // samples
  #context;
  #sources = new Set();
  #next = 0; // the first chunk that isn't scheduled
  #scheduled = 0; // samples
  #end = 0; // the context's frame at which they end
  #onIdle;

  /** `onIdle` is called when everything that has arrived has been played. */
  constructor(onIdle) {
    this.#onIdle = onIdle;
  }

  get playing() {
    return this.#sources.size > 0;
  }

  /** Samples heard so far. */
  get position() {
    return this.#scheduled - (this.playing ? Math.max(0, this.#end - this.#context.currentTime * RATE) : 0);
  }

  /** Call it from a click or a key press: browsers allow sound only then. */
  wake() {
    // At the stream's own rate the chunks join exactly, and are resampled only afterwards.
    this.#context ??= new AudioContext({ sampleRate: RATE });
    this.#context.resume();
  }

  clear() {
    this.chunks = [];
    this.length = 0;
    this.stop();
  }

  push(samples) {
    this.chunks.push(samples);
    this.length += samples.length;
    this.#schedule();
  }

  replay() {
    this.stop();
    this.wake();
    this.#schedule();
  }

  stop() {
    for (const source of this.#sources) {
      source.onended = null;
      source.stop();
    }
    this.#sources.clear();
    this.#next = this.#scheduled = this.#end = 0;
  }

  wav() {
    const size = 2 * this.length;
    const format = [Uint16Array.of(1, 1), Uint32Array.of(RATE, 2 * RATE), Uint16Array.of(2, 16)];
    const header = ["RIFF", Uint32Array.of(36 + size), "WAVEfmt ", Uint32Array.of(16), ...format];
    return new Blob([...header, "data", Uint32Array.of(size), ...this.chunks], { type: "audio/wav" });
  }

  #schedule() {
    const now = Math.ceil(this.#context.currentTime * RATE);
    while (this.#next < this.chunks.length && this.#end < now + AHEAD) {
      const samples = this.chunks[this.#next++];
      const buffer = new AudioBuffer({ length: samples.length, sampleRate: RATE });
      buffer.copyToChannel(new Float32Array(samples).map((sample) => sample / 32768), 0);
      const source = new AudioBufferSourceNode(this.#context, { buffer });
      source.connect(this.#context.destination);
      source.onended = () => {
        this.#sources.delete(source);
        this.#schedule();
        if (!this.playing) this.#onIdle();
      };
      if (this.#end <= now) this.#end = now + LEAD; // the start, or the stream ran dry
      source.start(this.#end / RATE);
      this.#sources.add(source);
      this.#end += samples.length;
      this.#scheduled += samples.length;
    }
  }
}
