import { OwnershipLost } from "@keelson/storage-postgres";
import { AgentHarness, BACKGROUND_CONTEXT, type Clock, Closed, systemClock } from "keelson";
import { type Rest, SessionDriver } from "keelson/hosting";
import { apply, repeatable } from "./apply.ts";
import { isPassing } from "./followed.ts";
import type { Taken } from "./mailbox.ts";
import type { Node } from "./node.ts";
import type { Settings } from "./options.ts";
import { encodeFailure, encodeReply } from "./replies.ts";
import type { Need, Wake } from "./wakes.ts";

/** One stay of a session on this worker. Commands are applied beside the drive, so an abort reaches a running tool. */
export class Tenancy {
  /** Settles when the session should be closed: it has rested, was asked to leave, or has failed. */
  readonly over: Promise<void>;
  readonly harness: AgentHarness;
  readonly #node: Node;
  readonly #session: string;
  readonly #owner: string;
  readonly #clock: Clock;
  readonly #driver: SessionDriver;
  readonly #caughtUp: Promise<void>;
  #end = () => {};
  #fail = (_error: unknown) => {};
  /** Where the driver left the session, unless it has been asked to drive since. */
  #rest: Rest | undefined;
  #drives = 0;
  #reading: Promise<void> | undefined;
  #mayHaveMail = false;
  #cancelLeaving = () => {};
  #draining = false;
  #ended = false;

  /** Asks for the agent first, so that one which throws leaves no session and holds none. */
  static async open(
    node: Node,
    agent: NonNullable<Settings["agent"]>,
    wake: Wake,
    { sessionId, create }: Need,
  ) {
    const { onOpen, onResult } = node.settings;
    const options = { ...(await agent(sessionId)), drive: "automatic", outbox: !!onResult } as const;
    const session = await node.repo.open(sessionId, { create });
    try {
      const owner = node.store.owner.id;
      if (owner === undefined) throw new OwnershipLost(sessionId);
      const { harness } = await AgentHarness.create({ ...options, session });
      await onOpen?.(harness, sessionId);
      await node.followed.opened(harness);
      return new Tenancy(node, wake, harness, owner, options.clock ?? systemClock);
    } catch (error) {
      // The first error is the one that explains.
      await session.close().catch(() => {});
      throw error;
    }
  }

  private constructor(node: Node, wake: Wake, harness: AgentHarness, owner: string, clock: Clock) {
    this.harness = harness;
    this.#node = node;
    this.#session = wake.session;
    this.#owner = owner;
    this.#clock = clock;
    this.over = new Promise<void>((resolve, reject) => {
      this.#end = resolve;
      this.#fail = reject;
    }).finally(() => {
      this.#ended = true;
      this.#cancelLeaving();
    });
    this.#driver = new SessionDriver(harness, {
      clock,
      previous: wake.rest,
      onResult: node.settings.onResult,
      onError: (error) => node.settings.report(error, harness.session.id),
      onWork: () => void this.#drive(),
    });
    // The event has only the text. Any call to a faulted harness gives the error itself.
    harness.events.on("fault", () => void harness.lanes().catch(this.#fail));
    // An abort that has waited for a takeover comes before the next effect.
    this.#caughtUp = this.readMail();
    void this.#drive();
  }

  /** It has nothing to do, and stays only in case more comes. */
  get idle(): boolean {
    return this.#rest !== undefined && !this.#reading && !this.#ended;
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
    if (this.#node.store.owner.id !== this.#owner) this.#fail(new OwnershipLost(this.harness.session.id));
  }

  /** Starts no new effect, and leaves once the running ones and their results are done. */
  async drain(timeoutMs: number): Promise<void> {
    this.#draining = true;
    await this.harness.drain({ timeoutMs }).catch(this.#fail);
    await this.#drive();
    await this.#reading;
    this.leave();
  }

  /** Once it is over: has the session woken when it next has something to do. */
  async park(): Promise<void> {
    const rest = this.#rest;
    if (!rest || !waits(rest)) return;
    const { lastSeq } = this.harness.session;
    await this.#node.wakes.park(this.#session, this.#owner, lastSeq, rest, this.#clock.now());
  }

  async #drive(): Promise<void> {
    this.#rest = undefined;
    const drive = ++this.#drives;
    await this.#caughtUp;
    if (this.#ended) return;
    try {
      const rest = await this.#driver.drive();
      // A drive that was cut short has left work that is due at once, so its session must not be parked.
      if (drive !== this.#drives || this.#ended || this.#draining) return;
      this.#rest = rest;
      this.#leaveWhenIdle();
    } catch (error) {
      this.#fail(error);
    }
  }

  #leaveWhenIdle(): void {
    this.#cancelLeaving();
    if (!this.#rest || !this.idle) return;
    // A session that waits for a time or for a person holds no worker.
    const stayMs = waits(this.#rest) ? 0 : this.#node.settings.idleMs;
    this.#cancelLeaving = systemClock.setTimer(() => this.idle && this.leave(), stayMs);
  }

  async #applyAll(): Promise<void> {
    const { mailbox, settings } = this.#node;
    try {
      while (!this.#ended) {
        this.#mayHaveMail = false;
        const taken = await mailbox.take(this.#session, this.#owner, this.#clock.now());
        if (!taken) return;
        await this.#applyOne(taken);
      }
    } catch (error) {
      // The command is still there, for the worker's next poll or the session's next holder.
      this.#mayHaveMail = false;
      if (!this.#ended) settings.report(error, this.harness.session.id);
    }
  }

  async #applyOne(taken: Taken): Promise<void> {
    const { mailbox, signals, calls } = this.#node;
    const { number } = taken;
    const command = await repeatable(this.harness, taken.command);
    if (command !== taken.command && !(await mailbox.amend(this.#session, this.#owner, number, command)))
      return;
    const context = calls.get(number)?.context ?? BACKGROUND_CONTEXT;
    let reply: string;
    try {
      const result = await apply(this.harness, { ...taken, command }, this.#clock.now(), context);
      if (!result.ok && result.error instanceof Closed) throw result.error;
      reply = encodeReply(result);
    } catch (error) {
      if (isPassing(error) || error instanceof Closed) throw error;
      reply = encodeFailure(error);
    }
    if (!(await mailbox.reply(this.#session, this.#owner, number, reply))) return;
    const call = calls.get(number);
    if (call) call.resolve(reply);
    else signals.send("reply", String(number));
  }
}

function waits(rest: Rest): boolean {
  return rest.wakeAt !== undefined || rest.awaitsApproval;
}
