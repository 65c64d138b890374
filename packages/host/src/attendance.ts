// Keeps one session's record of exits true, from its claim to its close.
//
// Only an opening that takes up stored work is counted, so a message to an idle session costs no commit. The first
// death of a process therefore goes unnoticed, and every later one is counted: the work that it left is stored work.
import { isDeepStrictEqual } from "node:util";
import {
  addresses,
  type ClassifiedOperation,
  dueAt,
  HarnessFault,
  readOperations,
  readSetAside,
} from "@keelson/core/internal";
import type { AgentHarness, Clock } from "@keelson/runtime";
import { BACKGROUND_CONTEXT, Closed, DUE_PREFIX, indexRow, type Session } from "@keelson/session";
import { EXITS, type Exits, exitWrites, isProof, ON_ALIBI } from "./exits.ts";
import type { ResultHandler } from "./options.ts";
import { OUTBOX_PREFIX } from "./session-driver.ts";
import { dropDueRows, SessionSetAside, setAside } from "./set-aside.ts";
import type { Attendee, Suspects, Turn } from "./suspects.ts";

/** Before the exit that would set it aside, a suspect is held back this long, to see if its process dies anyway. */
const ALIBI_MS = 3000;
/** A session that was only attached has fewer writes than this, and one that has had a run has more. */
const BLANK_WRITES = 8;

/** The session was closed again without a driver. Open it when `turn` comes, or without one, when it is next needed. */
export class NotNow extends Error {
  override readonly name = "NotNow";
  readonly turn: Promise<void> | undefined;
  constructor(turn?: Promise<void>) {
    super("The session is suspected of killing a process, and is opened in its turn.");
    this.turn = turn;
  }
}

/** What an `Attendance` needs of its host. */
export interface AttendanceSettings {
  readonly suspects: Suspects;
  readonly clock: Clock;
  readonly onResult?: ResultHandler | undefined;
  report(error: unknown, sessionId: string): void;
}

/** One opening of a session. */
export class Attendance implements Attendee {
  readonly session: Session;
  readonly #settings: AttendanceSettings;
  #stored: Exits | undefined;
  /** What is held against it so far, while its exits are counted. */
  #held: Exits | undefined;
  #turn: Turn | undefined;
  #opened = false;
  #writing: Promise<void> = Promise.resolve();
  /** Whether `onResult` has yet to be called, is being called, or has come back. */
  #delivery: "untried" | "running" | "done" = "untried";
  #unlisten = () => {};

  constructor(session: Session, settings: AttendanceSettings) {
    this.session = session;
    this.#settings = settings;
  }

  /** Whether its exits are being counted. */
  get isCounted(): boolean {
    return this.#held !== undefined;
  }

  /** The host's `onResult`, as this opening must call it. */
  get onResult(): ResultHandler | undefined {
    const { onResult } = this.#settings;
    if (!onResult || !this.#turn) return onResult;
    return async (result, sessionId) => {
      this.#delivery = "running";
      try {
        await onResult(result, sessionId);
      } finally {
        this.#delivery = "done";
      }
    };
  }

  /**
   * Resolves once the session's code may run. If it throws, close the session and not this.
   * @param stranded It has work outside the store, which an earlier process may have died of.
   * @throws SessionSetAside or NotNow.
   */
  async begin(stranded: boolean): Promise<void> {
    const { session } = this;
    const { suspects, clock, report } = this.#settings;
    const [aside, stored] = await Promise.all([readSetAside(session), session.getValue(EXITS)]);
    if (aside) {
      await dropDueRows(session);
      throw new SessionSetAside(session.id, aside);
    }
    this.#stored = stored;
    const exits =
      stored?.by === suspects.hostId
        ? { ...stored, count: stored.count - 1, alone: Math.max(stored.alone - 1, 0) }
        : stored;
    if (exits && isProof(exits)) {
      const error = new SessionSetAside(session.id, await setAside(session, exits, clock.now()));
      report(error, session.id);
      throw error;
    }
    if (exits && exits.count > 0) await this.#takeTurn(exits);
    else {
      suspects.leave(session.id);
      if (exits || stranded || (await this.#hasWorkDue()) || (await this.#wasLeftBlank()))
        this.#held = { count: 0, alone: 0 };
    }
    await this.note();
  }

  /** Whether an abort has released it, and left nothing but results to deliver. */
  async hasOnlyResults(): Promise<boolean> {
    if (!this.#held?.aborted) return false;
    const marks = [addresses.pending(""), addresses.sent("")].map((mark) => this.session.scanValues(mark));
    return (await Promise.all(marks)).flat().length === 0;
  }

  /** Clears a suspect's count once each of its lanes that works has finished a turn. */
  async follow(harness: AgentHarness): Promise<void> {
    if (!this.#turn) return;
    const [cut, proved] = [new Set<string>(), new Set<string>()];
    const prove = (lane: string) => this.#clearIfProved(proved.add(lane));
    // These come after the application's listeners, so a turn that kills in one of those has not finished.
    const listeners = [
      harness.events.on("entry_added", ({ lane, entry }) => {
        if (entry.type !== "message") return;
        const { message, recovered } = entry;
        const isLost = message.role === "toolResult" && recovered && message.isError;
        if (isLost || (message.role === "assistant" && message.stopReason === "error")) cut.add(lane);
      }),
      harness.events.on("turn_end", ({ lane }) => cut.delete(lane) || prove(lane)),
      harness.events.on("compaction_end", ({ lane, outcome }) => outcome === "completed" && prove(lane)),
    ];
    this.#unlisten = () => {
      for (const stop of listeners) stop();
    };
    this.#opened = true;
    await this.note();
  }

  note(): Promise<void> {
    if (!this.#held) return this.#writing;
    const { suspects } = this.#settings;
    const turn = this.#turn;
    const { count, alone, progressed, aborted } = this.#held;
    const ifItDies = { count: count + 1, alone: turn && suspects.isAlone(turn) ? alone + 1 : 0 };
    return this.#store({
      ...ifItDies,
      outlasted: turn?.stage === "outlasted" || undefined,
      progressed: (count === 0 && progressed) || undefined,
      opened: (this.#opened && isProof(ifItDies)) || undefined,
      aborted,
      by: suspects.hostId,
    });
  }

  /** The session has paused, or is about to be closed, so nothing is held against it. */
  async end(): Promise<void> {
    this.#held = undefined;
    this.#unlisten();
    try {
      await this.#store(undefined);
    } finally {
      if (this.#turn) this.#settings.suspects.leave(this.session.id);
      this.#turn = undefined;
    }
  }

  async close(): Promise<void> {
    this.#settings.suspects.opening.delete(this);
    // If this fails, the record's `by` keeps this host from counting it.
    await this.end().catch(() => {});
    await this.session.close();
  }

  async #takeTurn(exits: Exits): Promise<void> {
    const { suspects } = this.#settings;
    const turn = suspects.ask(this.session.id, exits);
    if (turn.stage === "waiting") throw new NotNow(turn.given);
    if (isProof({ count: exits.count + 1, alone: exits.alone + 1 })) {
      await this.#store(ON_ALIBI);
      await suspects.sleep(ALIBI_MS);
    }
    this.#turn = turn;
    await suspects.begin(turn, this);
    this.#held = exits;
  }

  async #hasWorkDue(): Promise<boolean> {
    const { clock, onResult } = this.#settings;
    for await (const { key, value } of this.session.walkValues(indexRow<number>(DUE_PREFIX))) {
      if (value <= clock.now() && (onResult || !key.startsWith(OUTBOX_PREFIX))) return true;
    }
    return false;
  }

  /** A session that was attached and never got its first message may have died in `onOpen`, and its sender tries again. */
  async #wasLeftBlank(): Promise<boolean> {
    const { session } = this;
    const isYoung = session.lastSeq > 0 && session.lastSeq <= BLANK_WRITES;
    return isYoung && (await session.scanEntries({ limit: 1 })).length === 0;
  }

  /** One lane's turns say nothing of another lane's tool, nor of `onResult`. */
  async #clearIfProved(proved: ReadonlySet<string>): Promise<void> {
    const { session } = this;
    const { suspects, clock, onResult } = this.#settings;
    const operations = await session.mutate(() => readOperations(session));
    for (const [lane, operation] of operations)
      if (!proved.has(lane) && works(operation, clock.now())) return;
    if (onResult && this.#delivery !== "done" && (await session.scanValues(addresses.outbox())).length > 0)
      return;
    if (!this.#held || !this.#turn) return;
    this.#unlisten();
    this.#held = { count: 0, alone: 0, progressed: true };
    suspects.excuse(session.id, this.#turn);
    await this.note();
  }

  #store(exits: Exits | undefined): Promise<void> {
    if (isDeepStrictEqual(exits, this.#stored)) return this.#writing;
    const writes = exitWrites(this.#stored, exits);
    this.#stored = exits;
    this.#writing = this.session
      .mutate((commit) => commit(writes, BACKGROUND_CONTEXT))
      .catch((error: unknown) => {
        throw error instanceof Closed ? error : HarnessFault.from(error);
      });
    return this.#writing;
  }
}

/** Whether an operation has work of its own, and does not only wait for time, a person or its subagents. */
function works({ meta, state, children = {} }: ClassifiedOperation, now: number): boolean {
  if ((dueAt({ meta, state }) ?? Number.POSITIVE_INFINITY) > now) return false;
  const started =
    state.at === "tools" ? state.batch.calls.filter(({ status }) => status === "effect_pending") : [];
  return started.length === 0 || started.some(({ invocationId }) => !children[invocationId]);
}
