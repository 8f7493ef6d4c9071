// Shows a take's text as it was written, and lights up the word that is being heard.

const STRETCH = 2000; // letters. A longer text is shown in stretches: to lay all of it out would stall the sound
const OVERLAP = 300;

export class Words {
  #place;
  #letters = []; // the server counts code points, where a string counts UTF-16's units
  #words = [];
  #lit;
  #from = 0; // where the stretch begins

  constructor(place) {
    this.#place = place;
  }

  get count() {
    return this.#words.length;
  }

  begin(text) {
    this.#letters = [...text];
    this.#words = [];
    this.#lit = undefined;
    this.#from = 0;
    this.#draw();
    this.#place.hidden = !text;
    this.#place.scrollTop = 0;
  }

  push(words) {
    this.#words.push(...words);
  }

  /** `seconds` is null while nothing plays. The times are already those of the speed that was asked for. */
  light(seconds) {
    const word = seconds === null ? undefined : this.#words.find(({ start, end }) => start <= seconds && seconds < end);
    if (word === this.#lit) return;
    this.#lit = word;
    if (word) this.#from = word.text_start - (word.text_start % STRETCH);
    this.#draw();
  }

  #draw() {
    const [from, to] = [Math.max(0, this.#from - OVERLAP), this.#from + STRETCH + OVERLAP];
    const { text_start: start = from, text_end: end = from } = this.#lit ?? {};
    const part = (first, last) => this.#letters.slice(first, last).join("");
    const [before, after] = [from ? "…" : "", to < this.#letters.length ? "…" : ""];
    const mark = Object.assign(document.createElement("mark"), { textContent: part(start, end) });
    this.#place.replaceChildren(before + part(from, start), this.#lit ? mark : "", part(end, to) + after);
    // Only the text scrolls, where `scrollIntoView` would move the page too.
    if (this.#lit) this.#place.scrollTop = mark.offsetTop - (this.#place.clientHeight - mark.offsetHeight) / 2;
  }
}
