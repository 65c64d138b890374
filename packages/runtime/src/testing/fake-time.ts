import { setImmediate } from "node:timers/promises";

const TURNS_IN_A_ROUND = 32;
/** Work that never rests, such as an endless stream, must not hold time still. */
const MOST_ROUNDS = 1000;
/** Polls that have found nothing this often in a row will find nothing until something else happens. */
const IDLE_POLLS = 4;

interface Timer {
  readonly at: number;
  readonly callback: () => void;
  readonly isPoll: boolean;
}

/** The time and the timers behind a fake clock. */
export class FakeTime {
  now: number;
  /** Soonest first. */
  readonly timers: Timer[] = [];
  #idlePolls = 0;

  constructor(start = Date.UTC(2030, 0, 1)) {
    this.now = start;
  }

  setTimer(callback: () => void, delayMs: number, isPoll: boolean): () => void {
    const timer = { at: this.now + Math.max(0, delayMs), callback, isPoll };
    this.timers.splice(this.timers.findLastIndex(({ at }) => at <= timer.at) + 1, 0, timer);
    if (!isPoll) this.#idlePolls = 0;
    return () => {
      const index = this.timers.indexOf(timer);
      if (index >= 0) this.timers.splice(index, 1);
    };
  }

  /** Fires timers in order, up to a time that may move meanwhile. Several such runs can be under way at once. */
  async runUntil(end: () => number): Promise<void> {
    this.#idlePolls = 0;
    await catchUp();
    for (let timer = this.timers[0]; timer && timer.at <= end(); timer = this.timers[0]) {
      if (this.#idlePolls >= IDLE_POLLS) this.#leap(end());
      this.timers.shift();
      this.now = Math.max(this.now, timer.at);
      this.#idlePolls = timer.isPoll ? this.#idlePolls + 1 : 0;
      timer.callback();
      await catchUp();
    }
    this.now = Math.max(this.now, end());
  }

  /** Goes straight to the next timer that is no poll. The polls that it passes fire late, and once. */
  #leap(end: number): void {
    const next = this.timers.find(({ isPoll }) => !isPoll);
    this.now = Math.max(this.now, Math.min(next?.at ?? end, end));
  }
}

/** How many fake clocks wait for a turn of the event loop. Theirs are not work. */
let catchingUp = 0;

/** Resolves once nothing else waits for a turn of the event loop, as a scripted response or a tool's next step does. */
export async function catchUp(): Promise<void> {
  for (let round = 0; round < MOST_ROUNDS; round++) {
    catchingUp++;
    for (let turn = 0; turn < TURNS_IN_A_ROUND; turn++) await setImmediate();
    catchingUp--;
    if (process.getActiveResourcesInfo().filter((kind) => kind === "Immediate").length <= catchingUp) return;
  }
}
