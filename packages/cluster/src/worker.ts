import { SessionInUse, SessionNotFound, SessionSetAside } from "keelson";
import { NotNow, type OpenSettings, retryAt, Suspects, withDefaultModels } from "keelson/hosting";
import type { Need, Wake } from "./backend.ts";
import { isDeleted } from "./erase.ts";
import { isTransient } from "./follow.ts";
import { HeldSession, serveSetAside } from "./held-session.ts";
import type { Node } from "./node.ts";
import { encodeFailure } from "./replies.ts";
import { type Repeating, repeat } from "./timing.ts";
import { SWEEP_INTERVAL_MS } from "./wakes.ts";

const FETCH_INTERVAL_MS = 500;
const MAIL_INTERVAL_MS = 1000;
/** Small, so that a burst is shared between workers. */
const FETCH_SIZE = 10;

/** A place that a session has on this worker, from before it is claimed until after it is released. */
interface Place {
  /** Gives up on an `agent` or `onOpen` that hangs. */
  readonly opening: AbortController;
  readonly need: Need;
  held?: HeldSession | undefined;
  done?: Promise<void>;
}

/** A suspect that waits for its turn, and then for room. It has no place meanwhile. */
interface InLine {
  readonly wake: Wake;
  readonly sessionId: string;
  hasTurn?: boolean;
}

/** The part of a node that runs sessions. Sessions go by their stored names here. */
export class Worker {
  readonly #node: Node;
  readonly #openSettings: OpenSettings;
  readonly #places = new Map<string, Place>();
  readonly #inLine = new Map<string, InLine>();
  readonly #fetching: Repeating;
  readonly #chores: Repeating[];
  /** The last fetch had no room for all that may be queued. */
  #isBehind = false;
  #closing = false;

  constructor(node: Node, agent: OpenSettings["agent"]) {
    const { settings, clock, follower, signals, store, wakes } = node;
    this.#node = node;
    const suspects = new Suspects(clock);
    this.#openSettings = {
      ...settings,
      repo: node.repo,
      follower,
      suspects,
      agent: withDefaultModels(agent),
    };
    this.#fetching = repeat(clock, FETCH_INTERVAL_MS, () => this.#fetch(), settings.report);
    this.#chores = [
      repeat(clock, SWEEP_INTERVAL_MS, () => wakes.sweep(), settings.report),
      repeat(clock, MAIL_INTERVAL_MS, () => this.#pollMail(), settings.report),
    ];
    signals.on("job", this.#fetching.trigger);
    signals.on("command", (session) => this.deliver(session));
    signals.on("deleted", (session) => void this.#letGo(session).catch(settings.report));
    store.owner.onEvicted = () => {
      for (const { held } of this.#places.values()) held?.checkOwner();
    };
    for (const chore of [this.#fetching, ...this.#chores]) chore.trigger();
  }

  /** The session, if it is open here. */
  held(session: string): HeldSession | undefined {
    return this.#places.get(session)?.held;
  }

  /** If the session is here, sees to its commands: now, when it has opened, or when it has left. */
  deliver(session: string): boolean {
    void this.held(session)?.readMail();
    return this.#places.has(session) || this.#inLine.has(session);
  }

  /** Takes a session that needs a worker, if there is room. Says whether it did. */
  admit(wake: Wake, need: Need): boolean {
    if (this.deliver(wake.session)) return true;
    if (this.#room() <= 0) return false;
    if (this.#places.size >= this.#node.settings.concurrency) this.#idle()[0]?.leave();
    const place: Place = { opening: new AbortController(), need };
    this.#places.set(wake.session, place);
    place.done = this.#stay(place, wake, need);
    return true;
  }

  /** Takes no more sessions, drains those that are here until the time is up, and lets them all go. */
  async close(timeoutMs: number): Promise<void> {
    this.#closing = true;
    this.#openSettings.suspects.stop();
    const places = [...this.#places.values()];
    for (const { held } of places) void held?.drain(timeoutMs);
    let cancel = () => {};
    const deadline = new Promise<void>((resolve) => {
      cancel = this.#node.clock.setTimer(resolve, timeoutMs);
    });
    await Promise.race([Promise.all([this.#fetching.stop(), ...places.map(({ done }) => done)]), deadline]);
    cancel();
    for (const { held, opening } of places) {
      opening.abort();
      held?.leave();
    }
    await Promise.all([...places.map(({ done }) => done), ...this.#chores.map((chore) => chore.stop())]);
  }

  async #stay(place: Place, wake: Wake, need: Need): Promise<void> {
    const { settings } = this.#node;
    let failed = false;
    try {
      const held = await this.#open(wake, need, place.opening.signal);
      place.held = held;
      held?.checkOwner();
      if (this.#closing) held?.leave();
      // An idle session gives up its place when that is needed, so the next need not wait for a poll.
      await held?.stay(() => this.#isBehind && this.#fetching.trigger());
    } catch (error) {
      failed = !(error instanceof SessionInUse);
      // If this fails too, the sweep finds the session.
      if (failed) await this.#giveUp(error, wake, need, !!place.held).catch(() => {});
    }
    this.#places.delete(wake.session);
    this.#fetching.trigger();
    // A command may have come after the last look, and its sender have seen the session held.
    if (!failed)
      await route(this.#node, this, wake.session).catch((error) => this.#closing || settings.report(error));
  }

  /** A session that must not run now is not held. */
  async #open(wake: Wake, need: Need, signal: AbortSignal): Promise<HeldSession | undefined> {
    try {
      return await HeldSession.open(this.#node, this.#openSettings, wake, need, signal);
    } catch (error) {
      if (error instanceof SessionSetAside) await serveSetAside(this.#node, this.#openSettings, need);
      else if (!(error instanceof NotNow)) throw error;
      else if (error.turn) {
        const inLine: InLine = { wake, sessionId: need.sessionId };
        this.#inLine.set(wake.session, inLine);
        void error.turn.then(() => {
          inLine.hasTurn = true;
          this.#fetching.trigger();
        });
      }
      return undefined;
    }
  }

  /** Suspects whose turn has come get room before the queue does, since other suspects wait for them. */
  async #admitSuspects(): Promise<void> {
    for (const [session, { wake, sessionId, hasTurn }] of this.#inLine) {
      if (!hasTurn || this.#places.has(session) || this.#room() <= 0) continue;
      const need = await this.#node.wakes.inspect(wake);
      this.#inLine.delete(session);
      // Another worker may have given it a turn first. If there is no room after all, the sweep brings it back.
      if (!need || need.held || !this.admit(wake, need)) this.#openSettings.suspects.leave(sessionId);
    }
  }

  /** Callers hear why their session cannot be opened, and its stored work is tried again later. */
  async #giveUp(error: unknown, wake: Wake, need: Need, opened: boolean): Promise<void> {
    const { clock, mailbox, settings, signals, wakes } = this.#node;
    if (this.#closing && !opened) return;
    const missing = error instanceof SessionNotFound;
    if (!missing) settings.report(error, need.sessionId);
    if (!opened && !isTransient(error)) {
      const refused = await mailbox.refuse(wake.session, need.lastCommand, encodeFailure(error));
      for (const number of refused) signals.send("reply", String(number));
    }
    const failures = (wake.failures ?? 0) + 1;
    if (!missing) await wakes.backOff({ ...wake, failures }, retryAt(failures, clock) - clock.now());
  }

  async #fetch(): Promise<void> {
    const { wakes } = this.#node;
    const handle = async (wake: Wake) => {
      const need = await wakes.inspect(wake);
      if (need && !need.held && !this.admit(wake, need)) await wakes.queue(wake, need);
    };
    await this.#admitSuspects();
    const count = Math.min(this.#room(), FETCH_SIZE);
    this.#isBehind = count <= 0 || (await wakes.receive(count, handle)) === count;
    if (this.#isBehind && count > 0) this.#fetching.trigger();
  }

  async #pollMail(): Promise<void> {
    if (this.#places.size === 0) return;
    const { store, sessions, settings } = this.#node;
    for (const { session, hasMail, isGone } of await sessions.newsOf(store.owner.id, [
      ...this.#places.keys(),
    ])) {
      if (hasMail) this.deliver(session);
      // One that is being opened may not have been claimed yet.
      if (isGone && this.held(session)) this.#letGo(session).catch(settings.report);
    }
  }

  /** Stops a session that is here, if it has been deleted. A signal may be late, and the session a new one. */
  async #letGo(session: string): Promise<void> {
    const place = this.#places.get(session);
    if (!place || !(await (place.held?.checkDeleted() ?? this.#abandonOpening(session, place)))) return;
    await place.done;
    this.#node.signals.send("left", session);
  }

  /** Gives up on an opening that has neither its session nor a caller. If it was only early, the sweep brings it back. */
  async #abandonOpening(session: string, { opening, need }: Place): Promise<boolean> {
    const { store, sessions, mailbox } = this.#node;
    const isGone = await isDeleted(sessions, store.owner.id, session);
    if (!isGone || (await mailbox.stillWaits(session, need.lastCommand))) return false;
    opening.abort(new SessionNotFound(need.sessionId, "deleted"));
    return true;
  }

  #room(): number {
    return this.#closing ? 0 : this.#node.settings.concurrency - this.#places.size + this.#idle().length;
  }

  #idle(): HeldSession[] {
    return [...this.#places.values()].flatMap(({ held }) => (held?.idle ? [held] : []));
  }
}

/** Gets a session that has a command or is due to its holder, else to this node's worker, else into the queue. */
export async function route(
  { signals, wakes }: Node,
  worker: Worker | undefined,
  session: string,
): Promise<void> {
  if (worker?.deliver(session)) return;
  const need = await wakes.inspect({ session });
  if (need?.held) signals.send("command", session);
  else if (need && !worker?.admit({ session }, need)) await wakes.queue({ session }, need);
}
