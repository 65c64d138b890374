// Tells suspects apart, by letting ever fewer of them work at a time. Other sessions never come here.
//
// After one exit they go eight at a time, and after two, one at a time. A suspect counts against that number until it
// pauses or its time is up, so one that sits in a long tool holds the others up only for that time. The time grows
// with its count, so that a session which is slow to kill also comes to do it alone.
//
// Only safety is exact: a suspect is alone when no other that was let in is still at work. The order is there to make
// that happen soon. The likeliest suspect goes first, because it cannot be alone once a neighbour has begun a long
// tool. If the order goes wrong, it costs a start and blames nobody.
import type { Clock } from "@keelson/runtime";
import { Closed, newId, type Repo } from "@keelson/session";
import { type Exits, findSuspectAbove, rankOf } from "./exits.ts";
import { Alarm, MAX_DELAY_MS } from "./timing.ts";

const GROUP_SIZE = 8;
/** The time of a suspect in a group. Alone, or after three exits, it is four times as long for each exit after the first. */
const GROUP_MS = 500;
/** A suspect that has finished a turn may yet kill, so for this long no other is alone beside it. */
const PROBATION_MS = 30_000;
/** How long the others wait for a likelier suspect. On a cluster it may have gone to another worker. */
const ARRIVAL_MS = 2000;
/** How long one with three exits waits for the others to end, or for a worker that has none, before it joins them. */
const SOLITUDE_MS = 5000;

/** A session that this process has claimed. */
export interface Attendee {
  /** Stores how its turn stands now. */
  note(): Promise<void>;
  close(): Promise<void>;
}

/** A suspect's place, from when it asks for one until it pauses. */
export interface Turn {
  readonly exits: Exits;
  readonly given: Promise<void>;
  give(): void;
  stage: "waiting" | "given" | "working" | "outlasted";
  /** No other suspect is let in until its time is up. */
  exclusive?: boolean;
  /** It is not let in beside another yet. */
  wantsSolitude?: boolean;
  attendee?: Attendee;
  alarm?: Alarm;
}

interface Gathering {
  hasNews: boolean;
  awaited?: string | undefined;
  wake?: () => void;
}

/** The suspects of one host, or of one worker in a cluster. */
export class Suspects {
  /** Differs for each host and each start. */
  readonly hostId = newId();
  /** The sessions that are claimed and have no driver yet. */
  readonly opening = new Set<Attendee>();
  readonly #repo: Repo;
  readonly #clock: Clock;
  readonly #turns = new Map<string, Turn>();
  readonly #claims = new Set<Promise<unknown>>();
  readonly #sleepers = new Set<() => void>();
  /** Set while nobody is let in, since a likelier suspect may be on its way. */
  #gathering: Gathering | undefined;
  #stopped = false;

  constructor(repo: Repo, clock: Clock) {
    this.#repo = repo;
    this.#clock = clock;
  }

  /** Says that a session is being claimed, which may turn out to be a suspect. */
  expect<T>(claim: Promise<T>): Promise<T> {
    this.#claims.add(claim);
    return claim.finally(() => this.#claims.delete(claim));
  }

  /** A suspect's turn. The first call puts it in line. */
  ask(id: string, exits: Exits): Turn {
    this.#refuseIfStopped();
    const known = this.#turns.get(id);
    if (known?.exits.count === exits.count) return known;
    // It has died on another worker while it waited here, and so has another place in line.
    if (known) this.leave(id);
    let give = () => {};
    const given = new Promise<void>((resolve) => {
      give = resolve;
    });
    const turn: Turn = { exits, given, give, stage: "waiting", wantsSolitude: exits.count > 2 };
    if (turn.wantsSolitude) {
      this.#after(turn, SOLITUDE_MS, () => {
        turn.wantsSolitude = false;
        this.#admit();
      });
    }
    this.#turns.set(id, turn);
    this.#arrived(id, true);
    if (!this.#gathering && this.#turns.size === 1) void this.#gather();
    else this.#admit();
    return turn;
  }

  /** Starts a suspect's time. It resolves once the others have stored that they are no longer alone. */
  async begin(turn: Turn, attendee: Attendee): Promise<void> {
    const { count } = turn.exits;
    Object.assign(turn, { attendee, stage: "working" });
    this.#limit(
      turn,
      turn.exclusive || count > 2 ? Math.min(GROUP_MS * 4 ** (count - 1), MAX_DELAY_MS) : GROUP_MS,
    );
    await this.#tell();
  }

  /** Whether no other suspect is at work. */
  isAlone(turn: Turn): boolean {
    return [...this.#turns.values()].every((other) => other === turn || !other.attendee);
  }

  /** Says that a suspect has finished a turn, so that the next can soon be let in. */
  excuse(id: string, turn: Turn): void {
    this.#limit(turn, GROUP_MS, () => this.#after(turn, PROBATION_MS, () => this.leave(id)));
  }

  /** Ends a session's turn or its wait for one, if it has either. */
  leave(id: string): void {
    this.#arrived(id, false);
    const turn = this.#turns.get(id);
    if (!turn) return;
    this.#turns.delete(id);
    turn.alarm?.set(undefined);
    turn.give();
    if (turn.attendee) void this.#tell();
    this.#admit();
  }

  /** Resolves after a time. @throws Closed if the host closes first. */
  async sleep(delayMs: number): Promise<void> {
    await new Promise<void>((resolve) => this.#wakeAfter(delayMs, resolve));
    this.#refuseIfStopped();
  }

  /** Lets no more suspects in, and frees those that wait. */
  stop(): void {
    this.#stopped = true;
    for (const wake of this.#sleepers) wake();
    for (const [id, { attendee }] of this.#turns) if (!attendee) this.leave(id);
  }

  /** Closes the sessions whose `agent` or `onOpen` has not returned, so that this is no unclean exit for them. */
  async close(): Promise<void> {
    await Promise.allSettled([...this.opening].map((attendee) => attendee.close()));
  }

  /** Waits for the sessions that are being claimed, and for a likelier suspect for as long as others keep coming. */
  async #gather(): Promise<void> {
    const gathering: Gathering = { hasNews: true };
    this.#gathering = gathering;
    await Promise.allSettled(this.#claims);
    while (gathering.hasNews && !this.#stopped) {
      gathering.hasNews = false;
      const best = [...this.#turns.values()].reduce((most, { exits }) => Math.max(most, rankOf(exits)), 0);
      // A store that cannot be read is reported by whoever opens a session next.
      gathering.awaited = await findSuspectAbove(this.#repo, best).catch(() => undefined);
      if (gathering.awaited === undefined || this.#turns.has(gathering.awaited)) break;
      await new Promise<void>((resolve) => {
        gathering.wake = this.#wakeAfter(ARRIVAL_MS, resolve);
      });
    }
    this.#gathering = undefined;
    this.#admit();
  }

  /** A session has come, or has turned out to need no turn. */
  #arrived(id: string, isSuspect: boolean): void {
    const gathering = this.#gathering;
    if (!gathering) return;
    gathering.hasNews ||= isSuspect || gathering.awaited === id;
    if (gathering.awaited === id) gathering.wake?.();
  }

  #admit(): void {
    if (this.#gathering || this.#stopped) return;
    const turns = [...this.#turns.values()];
    const waiting = turns.filter(({ stage }) => stage === "waiting");
    const inTime = turns.filter(({ stage }) => stage === "given" || stage === "working");
    let isEmpty = waiting.length === turns.length;
    for (const turn of waiting.sort((a, b) => rankOf(b.exits) - rankOf(a.exits))) {
      if (turn.wantsSolitude && !isEmpty) return;
      // One that has outlasted its time before has it again only if it can then be alone.
      const exclusive = turn.exits.count > 1 && (isEmpty || !turn.exits.outlasted);
      if (inTime.length >= (exclusive ? 1 : GROUP_SIZE) || inTime.some((other) => other.exclusive)) return;
      inTime.push(Object.assign(turn, { exclusive, stage: "given" as const }));
      isEmpty = false;
      turn.give();
    }
  }

  #limit(turn: Turn, delayMs: number, next?: () => void): void {
    this.#after(turn, delayMs, () => {
      turn.stage = "outlasted";
      void turn.attendee?.note().catch(() => {});
      next?.();
      this.#admit();
    });
  }

  #after(turn: Turn, delayMs: number, ring: () => void): void {
    turn.alarm?.set(undefined);
    turn.alarm = new Alarm(this.#clock, ring);
    turn.alarm.set(this.#clock.now() + delayMs);
  }

  /** A note that fails has stopped its session, which is reported from there. */
  async #tell(): Promise<void> {
    await Promise.allSettled([...this.#turns.values()].map(({ attendee }) => attendee?.note()));
  }

  /** Gives a function that wakes it early. */
  #wakeAfter(delayMs: number, resolve: () => void): () => void {
    const wake = () => {
      cancel();
      this.#sleepers.delete(wake);
      resolve();
    };
    const cancel = this.#clock.setTimer(wake, this.#stopped ? 0 : delayMs);
    this.#sleepers.add(wake);
    return wake;
  }

  #refuseIfStopped(): void {
    if (this.#stopped)
      throw new Closed("The host is closed. Unfinished work is stored, and the next host resumes it.");
  }
}
