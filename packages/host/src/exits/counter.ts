// Keeps one session's record of exits true, from its claim to its close.
//
// Every opening is counted, whatever it is for. That takes one commit at the claim and one at the close. Only a session
// that has been in an exit makes more: its count is cleared when it finishes a turn, and when it pauses.
import { isDeepStrictEqual } from "node:util";
import {
  type ClassifiedOperation,
  dueAt,
  HarnessFault,
  readOperations,
  readSetAside,
} from "@keelson/core/internal";
import type { AgentHarness, Clock } from "@keelson/runtime";
import { BACKGROUND_CONTEXT, Closed, type Session, type Write, write } from "@keelson/session";
import type { Handlers } from "../options.ts";
import { CLEAR, EXITS, type Exits, isProof, isSuspect, WHILE_HELD_BACK } from "./record.ts";
import { dropDueRows, handlersWithWork, SessionSetAside, setAside } from "./set-aside.ts";
import type { Suspects } from "./suspects.ts";

/** Before the exit that would set it aside, a suspect is held back this long, to see if its process dies anyway. */
const HOLD_BACK_MS = 3000;

/** What an `ExitCounter` needs of its host. */
export interface CounterSettings extends Handlers {
  readonly suspects: Suspects;
  readonly clock: Clock;
  report(error: unknown, sessionId: string): void;
}

/** Counts for one opening of a session. */
export class ExitCounter {
  readonly #session: Session;
  readonly #settings: CounterSettings;
  /** What is held against it so far. It is undefined before the count begins and after it ends. */
  #past: Exits | undefined;
  #stored: Exits | undefined;
  #writing: Promise<void> = Promise.resolve();
  /** Set while it is a suspect that has not been cleared. */
  #trial: { readonly letInAt: number; alone: boolean; opened?: boolean } | undefined;
  /** The handlers whose last call has come back. */
  readonly #returned = new Set<keyof Handlers>();
  #unfollow = () => {};

  constructor(session: Session, settings: CounterSettings) {
    this.#session = session;
    this.#settings = settings;
  }

  /** The host's handlers, as this opening must call them. */
  get handlers(): Handlers {
    const { onResult, onWait } = this.#settings;
    if (!this.#past?.count) return { onResult, onWait };
    const noting =
      <Item>(name: keyof Handlers, handle: (item: Item, sessionId: string) => unknown) =>
      async (item: Item, sessionId: string) => {
        this.#returned.delete(name);
        try {
          await handle(item, sessionId);
        } finally {
          this.#returned.add(name);
        }
      };
    return { onResult: onResult && noting("onResult", onResult), onWait: onWait && noting("onWait", onWait) };
  }

  /** Resolves, with what is held against the session, once its code may run. @throws SessionSetAside or NotNow. */
  async begin(): Promise<Exits> {
    const session = this.#session;
    const { suspects, clock, report } = this.#settings;
    const [aside, found] = await Promise.all([readSetAside(session), session.getValue(EXITS)]);
    if (aside) {
      await dropDueRows(session);
      throw new SessionSetAside(session.id, aside);
    }
    const past = found && found.by !== suspects.hostId ? found : CLEAR;
    if (isProof(past)) {
      const error = new SessionSetAside(
        session.id,
        await setAside(session, past, clock.now(), this.#settings),
      );
      report(error, session.id);
      throw error;
    }
    if (isSuspect(past)) await this.#takeTurn(past);
    else suspects.leave(session.id);
    await this.#hold(past);
    return past;
  }

  /** Clears the count once each lane that works has finished a turn. */
  async follow(harness: AgentHarness): Promise<void> {
    if (!this.#past?.count) return;
    const [cut, finished] = [new Set<string>(), new Set<string>()];
    // A failure of the store stops the session, which is reported. It is no error of a listener's.
    const finish = (lane: string) => this.#clearIfAllHave(finished.add(lane)).catch(() => {});
    // These come after the application's listeners, so a turn that kills in one of those has not finished.
    const listeners = [
      harness.events.on("entry_added", ({ lane, entry }) => {
        if (entry.type !== "message") return;
        const { message, recovered } = entry;
        const isLost = message.role === "toolResult" && recovered && message.isError;
        if (isLost || (message.role === "assistant" && message.stopReason === "error")) cut.add(lane);
      }),
      harness.events.on("turn_end", ({ lane }) => cut.delete(lane) || finish(lane)),
      harness.events.on("compaction_end", ({ lane, outcome }) => outcome === "completed" && finish(lane)),
    ];
    this.#unfollow = () => {
      for (const stop of listeners) stop();
    };
    if (this.#trial) this.#trial.opened = true;
    await this.#hold(this.#past);
  }

  /** The session has paused and no call is under way, so nothing is held against it. */
  async paused(): Promise<void> {
    if (!this.#past || this.#past === CLEAR) return;
    this.#settings.suspects.leave(this.#session.id);
    // A commit that fails stops the session, which is reported.
    await this.#clear(CLEAR).catch(() => {});
  }

  /** Call this before the session is closed. */
  async end(): Promise<void> {
    if (!this.#past) return;
    this.#past = undefined;
    this.#unfollow();
    // If this fails, the record's `by` keeps this host from counting it.
    await this.#commit(write.delete(EXITS)).catch(() => {});
    this.#settings.suspects.leave(this.#session.id);
  }

  async #takeTurn(past: Exits): Promise<void> {
    const { suspects, clock } = this.#settings;
    const { id } = this.#session;
    suspects.requireTurn(id, past);
    if (isProof({ count: past.count + 1, alone: past.alone + 1 })) {
      await this.#commit(write.set(EXITS, WHILE_HELD_BACK));
      await suspects.holdBack(HOLD_BACK_MS);
    }
    const trial = { letInAt: clock.now(), alone: true };
    this.#trial = trial;
    await suspects.enter(id, async () => {
      trial.alone = false;
      if (this.#past) await this.#hold(this.#past);
    });
  }

  /** One lane's turns say nothing of another lane's tool, nor of a handler. */
  async #clearIfAllHave(finished: ReadonlySet<string>): Promise<void> {
    const session = this.#session;
    const { suspects, clock } = this.#settings;
    const operations = await session.mutate(() => readOperations(session));
    for (const [lane, operation] of operations)
      if (!finished.has(lane) && works(operation, clock.now())) return;
    for (const name of await handlersWithWork(session, this.#settings)) if (!this.#returned.has(name)) return;
    if (!this.#past?.count) return;
    await this.#clear({ ...CLEAR, recurs: true });
    suspects.clear(session.id);
  }

  #clear(past: Exits): Promise<void> {
    this.#unfollow();
    this.#trial = undefined;
    return this.#hold(past);
  }

  /** Holds this against the session, and stores what one more exit would make of it. */
  #hold(past: Exits): Promise<void> {
    this.#past = past;
    const trial = this.#trial;
    const counts = { count: past.count + 1, alone: trial?.alone ? past.alone + 1 : 0 };
    const ifItDies = {
      ...counts,
      recurs: past.recurs,
      letInAt: trial?.letInAt,
      opened: (isProof(counts) && trial?.opened) || undefined,
      aborted: past.aborted,
      by: this.#settings.suspects.hostId,
    };
    if (!isDeepStrictEqual(ifItDies, this.#stored)) this.#writing = this.#commit(write.set(EXITS, ifItDies));
    this.#stored = ifItDies;
    return this.#writing;
  }

  async #commit(change: Write): Promise<void> {
    try {
      await this.#session.mutate((commit) => commit([change], BACKGROUND_CONTEXT));
    } catch (error) {
      throw error instanceof Closed ? error : HarnessFault.from(error);
    }
  }
}

/** Whether an operation has work of its own, and does not only wait for time, a person or its subagents. */
function works({ meta, state, children = {} }: ClassifiedOperation, now: number): boolean {
  if ((dueAt({ meta, state }) ?? Number.POSITIVE_INFINITY) > now) return false;
  const started =
    state.at === "tools" ? state.batch.calls.filter(({ status }) => status === "effect_pending") : [];
  return started.length === 0 || started.some(({ invocationId }) => !children[invocationId]);
}
