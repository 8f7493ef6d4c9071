// Draws the sound that has arrived as bars, in colour as far as it has been heard.

const BIN = 120; // samples to a stored peak
const PITCH = 4; // CSS pixels from bar to bar

export class Waveform {
  #canvas;
  #peaks = [];
  #bars = []; // the peaks at the canvas's width, until either changes
  #length = 0;
  #heard = 0;

  constructor(canvas) {
    this.#canvas = canvas;
    new ResizeObserver(() => this.draw()).observe(canvas);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.draw());
  }

  clear() {
    this.#peaks = [];
    this.#bars = [];
    this.#length = 0;
    this.draw(0);
  }

  push(samples) {
    this.#bars = [];
    for (const sample of samples) {
      const bin = Math.floor(this.#length++ / BIN);
      this.#peaks[bin] = Math.max(this.#peaks[bin] ?? 0, Math.abs(sample));
    }
  }

  /** `heard` counts samples. */
  draw(heard = this.#heard) {
    this.#heard = heard;
    const canvas = this.#canvas;
    const { clientWidth: width, clientHeight: height } = canvas;
    canvas.width = Math.round(width * devicePixelRatio);
    canvas.height = Math.round(height * devicePixelRatio);
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);

    const count = Math.floor(width / PITCH);
    const step = this.#peaks.length / count;
    if (this.#bars.length !== count) {
      const peaksOf = (bar) => this.#peaks.slice(Math.floor(bar * step), Math.ceil((bar + 1) * step));
      this.#bars = Array.from({ length: count }, (_, bar) => peaksOf(bar).reduce((a, b) => Math.max(a, b), 0));
    }
    const loudest = Math.max(3000, ...this.#bars); // near-silence isn't blown up
    const style = getComputedStyle(canvas);
    const [accent, plain] = ["--accent", "--edge"].map((name) => style.getPropertyValue(name));
    this.#bars.forEach((peak, bar) => {
      const size = 2 * Math.max(1, Math.round(((peak / loudest) * height) / 2));
      pen.fillStyle = bar * step * BIN < heard ? accent : plain;
      pen.fillRect(bar * PITCH, (height - size) / 2, PITCH / 2, size);
    });
  }
}
