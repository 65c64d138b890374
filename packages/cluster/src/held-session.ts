// Why a lease is safe: a worker that has lost its lease may go on believing that it holds the session, but it can
// change nothing. Each commit, each taking or answering of a command and each parking names the lease, and PostgreSQL
// refuses it once the lease is gone. An effect starts only after its intent is committed, so no new one starts either.
import { OwnershipLost } from "@keelson/storage-postgres";
import { BACKGROUND_CONTEXT, Closed, systemClock } from "keelson";
import { type OpenSettings, openSession, type Pause, type SessionDriver } from "keelson/hosting";
import { apply, repeatable } from "./apply.ts";
import { isTransient } from "./follow.ts";
import type { Taken } from "./mailbox.ts";
import type { Node } from "./node.ts";
import { encodeFailure, encodeReply } from "./replies.ts";
import type { Need, Wake } from "./wakes.ts";

/** A session while this worker holds it. Commands are applied beside the drive, so an abort reaches a running tool. */
export class HeldSession {
  /** Settles when the session should be closed: it has paused, was asked to leave, or has failed. */
  readonly #over: Promise<void>;
  readonly #driver: SessionDriver;
  readonly #node: Node;
  readonly #session: string;
  readonly #owner: string;
  readonly #caughtUp: Promise<void>;
  #end = () => {};
  #fail = (_error: unknown) => {};
  /** Where the driver left the session, unless it has been asked to drive since. */
  #pause: Pause | undefined;
  #drives = 0;
  #reading: Promise<void> | undefined;
  #mayHaveMail = false;
  #cancelLeaving = () => {};
  #draining = false;
  #ended = false;

  static async open(node: Node, settings: OpenSettings, wake: Wake, { sessionId, create, pause }: Need) {
    let held: HeldSession | undefined;
    let owner = "";
    const claim = async () => {
      const session = await node.repo.open(sessionId, { create });
      owner = node.store.owner.id ?? "";
      if (owner) return session;
      await session.close().catch(() => {});
      throw new OwnershipLost(sessionId);
    };
    // Until the session is held there is nobody to tell, and its first drive finds the work or the fault.
    const driver = await openSession(sessionId, settings, claim, {
      previous: pause,
      onWork() {
        if (held) void held.#drive();
      },
      onFault(error) {
        if (held) held.#fail(error);
      },
    });
    held = new HeldSession(node, wake.session, driver, owner);
    return held;
  }

  private constructor(node: Node, session: string, driver: SessionDriver, owner: string) {
    this.#driver = driver;
    this.#node = node;
    this.#session = session;
    this.#owner = owner;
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
    this.#reading ??= this.#applyAll().finally(() => {
      this.#reading = undefined;
      if (this.#mayHaveMail && !this.#ended) void this.readMail();
      else this.#leaveWhenIdle();
    });
    return this.#reading;
  }

  /** Ends the stay now. What is running is signalled, and recovered by the next holder. */
  leave(): void {
    this.#ended = true;
    this.#end();
  }

  /** Ends the stay if its lease has ended, since another worker may be running the session by now. */
  checkOwner(): void {
    if (this.#node.store.owner.id !== this.#owner)
      this.#fail(new OwnershipLost(this.#driver.harness.session.id));
  }

  /** Starts no new effect, and leaves once the running ones and their results are done. */
  async drain(timeoutMs: number): Promise<void> {
    this.#draining = true;
    await this.#driver.drain(timeoutMs).catch(this.#fail);
    await this.#reading;
    this.leave();
  }

  /** Waits until the stay is over, has the session woken when it next has something to do, and closes it. */
  async stay(): Promise<void> {
    const { harness, clock } = this.#driver;
    try {
      await this.#over;
      if (this.#pause)
        await this.#node.wakes.park(
          this.#session,
          this.#owner,
          harness.session.lastSeq,
          this.#pause,
          clock.now(),
        );
    } finally {
      await this.#node.follower.release(harness, this.#pause?.missing);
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
      this.#pause = pause;
      this.#leaveWhenIdle();
    } catch (error) {
      this.#fail(error);
    }
  }

  #leaveWhenIdle(): void {
    this.#cancelLeaving();
    if (!this.#pause || !this.idle) return;
    const { wakeAt, awaitsApproval, outbox } = this.#pause;
    // A session that waits for a time or for a person holds no worker. One whose results are refused may well be
    // in use, and would be opened anew for each message.
    const stayMs = awaitsApproval || (wakeAt !== undefined && !outbox) ? 0 : this.#node.settings.idleMs;
    const dueInMs = Math.max(0, (wakeAt ?? Number.POSITIVE_INFINITY) - this.#driver.clock.now());
    const goOn = () => (dueInMs < stayMs ? this.#drive() : this.leave());
    this.#cancelLeaving = systemClock.setTimer(() => this.idle && goOn(), Math.min(stayMs, dueInMs));
  }

  async #applyAll(): Promise<void> {
    const { mailbox, settings } = this.#node;
    try {
      while (!this.#ended) {
        this.#mayHaveMail = false;
        const taken = await mailbox.take(this.#session, this.#owner, this.#driver.clock.now());
        if (!taken) return;
        await this.#applyOne(taken);
      }
    } catch (error) {
      // The command is still there, for the worker's next poll or the session's next holder.
      this.#mayHaveMail = false;
      if (!this.#ended) settings.report(error, this.#driver.harness.session.id);
    }
  }

  async #applyOne(taken: Taken): Promise<void> {
    const { mailbox, signals, calls } = this.#node;
    const { number } = taken;
    const command = await repeatable(this.#driver.harness, taken.command);
    if (command !== taken.command && !(await mailbox.amend(this.#session, this.#owner, number, command)))
      return;
    const context = calls.get(number)?.context ?? BACKGROUND_CONTEXT;
    let reply: string;
    try {
      const result = await apply(
        this.#driver.harness,
        { ...taken, command },
        this.#driver.clock.now(),
        context,
      );
      if (!result.ok && result.error instanceof Closed) throw result.error;
      reply = encodeReply(result);
    } catch (error) {
      if (isTransient(error) || error instanceof Closed) throw error;
      reply = encodeFailure(error);
    }
    if (!(await mailbox.reply(this.#session, this.#owner, number, reply))) return;
    const call = calls.get(number);
    if (call) call.resolve(reply);
    else signals.send("reply", String(number));
  }
}
