// Tells suspects apart, by letting them in a few at a time. Other sessions never come here.
//
// Why nobody is blamed for another's kill: a suspect is at work from when it is let in until it pauses, and it is alone
// only if no other has been at work beside it. All else here only makes a killer come to be alone soon, and if that
// goes wrong it costs a start.
//
// A killer is at work in every exit, and is in the last round that was let in. So the highest count goes first, and
// among equals the one that was let in last. A round ends when its suspects have finished a turn, or else when its time
// is up, so that a long tool does not hold the line. That time grows with the count, for a killer that is slow.
import type { Clock } from "@keelson/runtime";
import { Closed, newId } from "@keelson/session";
import { MAX_DELAY_MS } from "../timing.ts";
import type { Exits } from "./record.ts";

/** As many suspects as make a round go singly first, since those were the last round before the exit. */
const ROUND_SIZE = 8;
/** Nobody is let in until no suspect has come for this long, because the likeliest may come last. */
const GATHER_MS = 200;
/** From this count on, a suspect waits for as long as a round to be alone. On a cluster another worker may take it. */
const COUNT_TO_WAIT = 4;

/** Half a second after two exits, and four times as long after each further one. */
function roundMs({ count }: Exits): number {
  return Math.min(500 * 4 ** (count - 2), MAX_DELAY_MS);
}

/** The session was closed again without a driver. Open it when `turn` comes, or without one, when it is next needed. */
export class NotNow extends Error {
  override readonly name = "NotNow";
  readonly turn: Promise<void> | undefined;
  constructor(turn?: Promise<void>) {
    super("The session is suspected of killing a process, and is opened in its turn.");
    this.turn = turn;
  }
}

interface Suspect {
  readonly exits: Exits;
  readonly turn: Promise<void>;
  call(): void;
  stage: "waiting" | "called" | "working" | "cleared" | "gone";
  /** Stores that it is no longer alone. It is set while the suspect is at work. */
  onCompany?: () => Promise<void>;
}

/** The suspects of one host, or of one worker in a cluster. */
export class Suspects {
  /** Differs for each host and each start. */
  readonly hostId = newId();
  readonly #clock: Clock;
  readonly #suspects = new Map<string, Suspect>();
  readonly #waits = new Set<() => void>();
  #isCalling = false;
  #stopped = false;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** Puts a suspect in line, unless it is there. @throws NotNow, until its turn has come. */
  requireTurn(id: string, exits: Exits): void {
    this.#refuseIfStopped();
    const known = this.#suspects.get(id);
    if (known?.exits.count === exits.count) {
      if (known.stage === "waiting") throw new NotNow(known.turn);
      return;
    }
    // It may have died on another worker while it waited here, and so have another place in line.
    this.leave(id);
    let call = () => {};
    const turn = new Promise<void>((resolve) => {
      call = resolve;
    });
    this.#suspects.set(id, { exits, turn, call, stage: "waiting" });
    if (!this.#isCalling) void this.#callRounds();
    throw new NotNow(turn);
  }

  /** Resolves after a time. @throws Closed if the host closes first. */
  async holdBack(delayMs: number): Promise<void> {
    await this.#until(() => false, delayMs);
    this.#refuseIfStopped();
  }

  /** Puts a suspect to work. It resolves once all who are at work, this one too, have stored that they have company. */
  async enter(id: string, onCompany: () => Promise<void>): Promise<void> {
    this.#refuseIfStopped();
    Object.assign(this.#suspects.get(id) as Suspect, { onCompany });
    this.#move(id, "working");
    const atWork = this.#atWork();
    // A commit that fails has stopped its session, which is reported from there.
    if (atWork.length > 1) await Promise.allSettled(atWork.map((suspect) => suspect.onCompany?.()));
  }

  /** Says that a session has finished a turn. It may yet kill, so it is still at work. */
  clear(id: string): void {
    this.#move(id, "cleared");
  }

  /** Ends a session's work or its wait, if it has either. */
  leave(id: string): void {
    const suspect = this.#suspects.get(id);
    if (!suspect) return;
    this.#suspects.delete(id);
    suspect.stage = "gone";
    suspect.call();
    this.#changed();
  }

  /** Lets no more suspects in, and frees those that wait. */
  stop(): void {
    this.#stopped = true;
    for (const { call } of this.#suspects.values()) call();
    this.#changed();
  }

  async #callRounds(): Promise<void> {
    this.#isCalling = true;
    for (let come = 0; come < this.#suspects.size; await this.#until(() => false, GATHER_MS))
      come = this.#suspects.size;
    for (let called = 0, next = this.#line()[0]; next && !this.#stopped; next = this.#line()[0]) {
      if (next.exits.count >= COUNT_TO_WAIT)
        await this.#until(() => this.#atWork().length === 0, roundMs(next.exits));
      await this.#callRound(this.#line().slice(0, called++ < ROUND_SIZE ? 1 : ROUND_SIZE));
    }
    this.#isCalling = false;
  }

  async #callRound(round: readonly Suspect[]): Promise<void> {
    if (!round[0]) return;
    for (const suspect of round) {
      suspect.stage = "called";
      suspect.call();
    }
    // The wait for a slot is no part of the round's time.
    await this.#until(() => round.every(({ stage }) => stage !== "called"));
    await this.#until(() => round.every(({ stage }) => stage !== "working"), roundMs(round[0].exits));
  }

  /** Those that wait, the likeliest first. */
  #line(): Suspect[] {
    return [...this.#suspects.values()]
      .filter(({ stage }) => stage === "waiting")
      .sort(({ exits: a }, { exits: b }) => b.count - a.count || (b.letInAt ?? 0) - (a.letInAt ?? 0));
  }

  #atWork(): Suspect[] {
    return [...this.#suspects.values()].filter(({ onCompany }) => onCompany);
  }

  #move(id: string, stage: Suspect["stage"]): void {
    const suspect = this.#suspects.get(id);
    if (suspect) suspect.stage = stage;
    this.#changed();
  }

  #changed(): void {
    for (const look of this.#waits) look();
  }

  /** Resolves when `isOver` holds, the time is up or the host closes. */
  #until(isOver: () => boolean, delayMs?: number): Promise<void> {
    return new Promise((resolve) => {
      const end = () => {
        cancel?.();
        this.#waits.delete(look);
        resolve();
      };
      const look = () => (this.#stopped || isOver()) && end();
      const cancel = delayMs === undefined ? undefined : this.#clock.setTimer(end, delayMs);
      this.#waits.add(look);
      look();
    });
  }

  #refuseIfStopped(): void {
    if (this.#stopped)
      throw new Closed("The host is closed. Unfinished work is stored, and the next host resumes it.");
  }
}
