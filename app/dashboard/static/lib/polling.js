// Asking again and again, without letting a slow old answer replace a newer one.

import { configServed } from "./api.js";

const UPDATE_MS = 2000;
const LOADING_UPDATE_MS = 500;
const RETRY_MS = 4000;

export const isLoading = (problem) => problem?.progress !== undefined;
export const isBadAddress = (problem) => [400, 404].includes(problem?.status);

/** Runs `ask` every two seconds, and gives `use` what came of it. */
export class Poll {
  problem = null;
  #round = 0;
  #timer = 0;
  #asked = null;

  constructor(ask, use, pause = () => null) {
    Object.assign(this, { ask, use, pause });
  }

  /** How long it has gone without an answer that it asked for. */
  get waitedMs() {
    return this.#asked === null ? 0 : performance.now() - this.#asked;
  }

  async now() {
    clearTimeout(this.#timer);
    const mine = ++this.#round;
    this.#asked ??= performance.now();
    const [result, problem] = await this.ask().then((found) => [found, null], (error) => [null, error]);
    if (mine !== this.#round) return;
    if (problem && !("status" in problem)) reportError(problem);
    [this.problem, this.#asked] = [problem, null];
    const pause = this.pause() ?? UPDATE_MS;
    const isUrgent = isLoading(problem) && !document.hidden;
    this.#timer = setTimeout(() => this.now(), isUrgent ? LOADING_UPDATE_MS : pause);
    this.use(result, problem);
  }
}

/** A costly answer that its page does not wait for, and asks for again only once it is old. */
export class Background {
  value = null;
  problem = null;
  isAwaited = false; // What is held answers an earlier question.
  #id = null;
  #due = 0;

  constructor(app) {
    this.app = app;
  }

  /** `subject` says what `ask` asks for, so that another question is put at once. */
  want(subject, freshMs, ask) {
    const id = JSON.stringify([subject, configServed()]);
    if (id === this.#id && performance.now() < this.#due) return;
    this.isAwaited ||= id !== this.#id;
    [this.#id, this.#due] = [id, Infinity];
    ask().then((value) => [value, null], (error) => [null, error]).then(([value, problem]) => {
      if (id !== this.#id) return;
      if (value || this.isAwaited) this.value = value;
      const pause = !problem ? freshMs : isLoading(problem) ? 0 : RETRY_MS;
      [this.problem, this.isAwaited, this.#due] = [problem, false, performance.now() + pause];
      this.app.draw();
    });
  }
}
