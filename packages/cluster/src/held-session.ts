// Why a lease is safe: a worker that has lost its lease may go on believing that it holds the session, but it can
// change nothing. Each commit, each taking or answering of a command and each parking names the lease, and PostgreSQL
// refuses it once the lease is gone. An effect starts only after its intent is committed, so no new one starts either.
import { OwnershipLost, storedName } from "@keelson/storage-postgres";
import { type Context, Repo, type Session, SessionNotFound } from "keelson";
import {
  nextTimerAt,
  type OpenSession,
  type OpenSettings,
  openRuns,
  openSession,
  type Pause,
  withStandIn,
} from "keelson/hosting";
import { readSetAside } from "keelson/read";
import { applyAtOnce, applyNext, type Holder, type Send, type Shortcut, wasRefused } from "./apply.ts";
import type { Need, Wake } from "./backend.ts";
import { isDeleted } from "./erase.ts";
import type { Holding } from "./mailbox.ts";
import type { Node } from "./node.ts";

/** After this, a message is stored in the mailbox too, so that neither a delete nor a close has to wait for it. */
const SHORTCUT_PATIENCE_MS = 1000;

/** A session while this worker holds it. Commands are applied beside the drive, so an abort reaches a running tool. */
export class HeldSession {
  /** Settles when the session should be closed: it has paused, was asked to leave, or has failed. */
  readonly #over: Promise<void>;
  readonly #driver: OpenSession;
  readonly #node: Node;
  readonly #holder: Holder;
  readonly #caughtUp: Promise<void>;
  #onIdle = () => {};
  #end = () => {};
  #fail = (_error: unknown) => {};
  /** Where the driver left the session, unless it has been asked to drive since. */
  #pause: Pause | undefined;
  #hasRuns = false;
  /** When its runs and timers were due at that pause, whatever backs off. */
  #dueTimes: number[] = [];
  #drives = 0;
  #reading: Promise<void> | undefined;
  #mayHaveMail = false;
  /** The last look at the mailbox failed, and may have left a command that nothing must overtake. */
  #isBehind = false;
  #cancelLeaving = () => {};
  #draining = false;
  #ended = false;
  #deleted = false;
  #closing = false;

  static async open(node: Node, settings: OpenSettings, wake: Wake, need: Need, signal: AbortSignal) {
    const { sessionId, create } = need;
    let held: HeldSession | undefined;
    let holding = { session: wake.session, sessionNumber: 0, owner: "" };
    // Until the session is held there is nobody to tell, and its first drive finds the work or the fault.
    const driver = await openSession(sessionId, settings, {
      async claim(creates) {
        const claimed = await claim(node, sessionId, creates);
        if (creates) await discardIfDeleted(node, claimed.session, wake, need);
        holding = claimed.holding;
        return claimed.session;
      },
      create,
      signal,
      previous: need.pause,
      onWork() {
        if (held) void held.#drive();
      },
      onFault(error) {
        if (held) held.#fail(error);
      },
    });
    held = new HeldSession(node, driver, holding);
    return held;
  }

  private constructor(node: Node, driver: OpenSession, holding: Holding) {
    this.#driver = driver;
    this.#node = node;
    this.#holder = { ...holding, node, harness: driver.harness, clock: driver.clock };
    this.#over = new Promise<void>((resolve, reject) => {
      this.#end = resolve;
      this.#fail = reject;
    }).finally(() => {
      this.#ended = true;
      this.#cancelLeaving();
    });
    // An abort that has waited for a takeover comes before the next effect.
    this.#caughtUp = this.readMail();
    void this.#drive();
  }

  /** It has nothing to do, and stays only in case more comes. */
  get idle(): boolean {
    return this.#pause !== undefined && !this.#reading && !this.#ended;
  }

  /** Applies the session's commands, in order. It never rejects. */
  readMail(): Promise<void> {
    this.#mayHaveMail = true;
    return this.#reading ?? this.#alone(this.#applyAll());
  }

  /** Applies a message from this node with no trip through the mailbox, unless it would overtake a command there. */
  takeShortcut(send: Send, context: Context): Promise<Shortcut> | undefined {
    if (this.#reading || this.#isBehind || this.#ended || this.#draining) return undefined;
    const { harness, clock, sessionNumber } = this.#holder;
    const attempt = { at: Math.floor(clock.now()), sessionNumber };
    const applied = applyAtOnce(harness, send, attempt, context);
    return new Promise((resolve) => {
      const cancel = this.#node.clock.setTimer(() => resolve({ attempt }), SHORTCUT_PATIENCE_MS);
      void this.#alone(applied.then(resolve).then(cancel));
    });
  }

  /** Ends the stay now. What is running is signalled, and recovered by the next holder. */
  leave(): void {
    this.#ended = true;
    this.#end();
  }

  /** Ends the stay if its lease has ended, since another worker may be running the session by now. */
  checkOwner(): void {
    if (this.#node.store.owner.id !== this.#holder.owner)
      this.#fail(new OwnershipLost(this.#driver.harness.session.id));
  }

  /** Ends the stay if the session has been deleted. Says whether it has. */
  async checkDeleted(): Promise<boolean> {
    const deleted = await isDeleted(this.#node.sessions, this.#holder.owner, this.#holder.session);
    // Once it is being closed, its claim may be gone for that reason.
    if (!deleted || this.#closing) return this.#deleted;
    this.#deleted = true;
    this.leave();
    return true;
  }

  /** Starts no new effect, and leaves once the running ones and their results are done. */
  async drain(timeoutMs: number): Promise<void> {
    this.#draining = true;
    await this.#driver.drain(timeoutMs).catch(this.#fail);
    await this.#reading;
    this.leave();
  }

  /** Waits until the stay is over, has the session woken when it next has something to do, and closes it. */
  async stay(onIdle: () => void): Promise<void> {
    this.#onIdle = onIdle;
    const { harness, clock } = this.#driver;
    try {
      await this.#over;
      if (this.#pause && !this.#deleted) {
        const { lastSeq } = harness.session;
        await this.#node.wakes.park(this.#holder, lastSeq, this.#pause, this.#dueTimes, clock.now());
      }
    } catch (error) {
      // A commit can meet a delete before its signal comes.
      if (!(wasRefused(error) && (await this.checkDeleted().catch(() => false)))) throw error;
    } finally {
      this.#closing = true;
      await this.#driver
        .close(this.#pause?.missing)
        .catch((error: unknown) => this.#deleted || Promise.reject(error));
    }
  }

  async #drive(): Promise<void> {
    this.#pause = undefined;
    const drive = ++this.#drives;
    await this.#caughtUp;
    if (this.#ended) return;
    try {
      const pause = await this.#driver.drive();
      // A drive that was cut short has left work that is due at once, so its session must not be parked.
      if (drive !== this.#drives || this.#ended || this.#draining) return;
      const { harness } = this.#driver;
      const runs = openRuns(harness);
      this.#hasRuns = runs.length > 0;
      this.#dueTimes = [nextTimerAt(harness), ...runs.map(({ dueAt }) => dueAt)].flatMap((at) => at ?? []);
      this.#pause = pause;
      this.#leaveWhenIdle();
    } catch (error) {
      this.#fail(error);
    }
  }

  #leaveWhenIdle(): void {
    this.#cancelLeaving();
    if (!this.#pause || !this.idle) return;
    this.#driver.paused();
    this.#onIdle();
    const { wakeAt, isWaiting, refused } = this.#pause;
    // A run that waits holds no worker. A session with a schedule, or whose results are refused, may well be in use,
    // and would be opened anew for each message.
    const stayMs =
      isWaiting || (this.#hasRuns && wakeAt !== undefined && !refused) ? 0 : this.#node.settings.idleMs;
    const dueInMs = Math.max(0, (wakeAt ?? Number.POSITIVE_INFINITY) - this.#driver.clock.now());
    const goOn = () => (dueInMs < stayMs ? this.#drive() : this.leave());
    this.#cancelLeaving = this.#node.clock.setTimer(() => this.idle && goOn(), Math.min(stayMs, dueInMs));
  }

  /** No other command is applied until `applying` is done. */
  #alone(applying: Promise<void>): Promise<void> {
    this.#reading = applying.finally(() => {
      this.#reading = undefined;
      if (this.#mayHaveMail && !this.#ended) void this.readMail();
      else this.#leaveWhenIdle();
    });
    return this.#reading;
  }

  async #applyAll(): Promise<void> {
    try {
      for (let more = true; more && !this.#ended; ) {
        this.#mayHaveMail = false;
        more = await applyNext(this.#holder);
      }
      this.#isBehind = false;
    } catch (error) {
      // The command is still there, for the worker's next poll or the session's next holder.
      this.#mayHaveMail = false;
      this.#isBehind = true;
      if (!this.#ended) this.#node.settings.report(error, this.#driver.harness.session.id);
    }
  }
}

/** Applies the commands of a session that is set aside, until there are no more or one releases it. */
export async function serveSetAside(node: Node, settings: OpenSettings, need: Need): Promise<void> {
  const { session, holding } = await claim(node, need.sessionId, false);
  await withStandIn(session, settings, async (harness) => {
    const holder = { ...holding, node, harness, clock: node.clock };
    while ((await readSetAside(session)) && (await applyNext(holder)));
  });
}

/** The message that was to make a session may have gone with a delete since. See erase.ts. */
async function discardIfDeleted({ mailbox, repo }: Node, session: Session, wake: Wake, need: Need) {
  try {
    if (session.lastSeq > 0 || (await mailbox.stillWaits(wake.session, need.lastCommand))) return;
    throw new SessionNotFound(session.id, "deleted");
  } catch (error) {
    await session.close().catch(() => {});
    await Repo.discard(repo, session.id, 0).catch(() => {});
    throw error;
  }
}

async function claim(node: Node, sessionId: string, create: boolean) {
  const session = await node.repo.open(sessionId, { create });
  const claimed = node.store.owner.claimOf(sessionId);
  if (claimed && claimed.ownerId === node.store.owner.id) {
    const { ownerId: owner, sessionNumber } = claimed;
    return { session, holding: { session: storedName(sessionId), sessionNumber, owner } };
  }
  await session.close().catch(() => {});
  throw new OwnershipLost(sessionId);
}
