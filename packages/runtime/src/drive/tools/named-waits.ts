// `call.sleep` and `call.waitFor`. Each wait is a memo of its call: first its deadline, and then its outcome in place of that.
import {
  addresses,
  type CallPause,
  declineSignal,
  endWait,
  firstEndedWait,
  type NamedWait,
  noteProgress,
  offerKeptSignals,
  type SignalBody,
  setWaits,
} from "@keelson/core/internal";
import { checkName, InvalidInput, type JsonValue } from "@keelson/session";
import { commit, type Planner, type Transaction } from "../../commit/committer.ts";
import { InvocationEnded } from "../../errors.ts";
import type { CompiledSchema } from "../../input/schema.ts";
import type { WaitOptions } from "../../tool.ts";
import type { Drive, IntendedCall } from "../drive.ts";
import { type Memos, WAIT_MEMO } from "./memos.ts";
import type { Steps } from "./steps.ts";
import type { OpenWaits, ToolEntry } from "./tool-entry.ts";
import { parseSignal, signalTerms, sleepTerms, type WaitTerms } from "./wait-terms.ts";
import { WatchedPromise } from "./watched-promise.ts";

/** Each entry goes through all the waits before it. */
const MAX_WAITS = 10_000;
/** The call's state holds them all, and is written again as each one ends. */
const MAX_AWAITED = 256;
const BEGUN = `${WAIT_MEMO}begun/`;
const ENDED = `${WAIT_MEMO}ended/`;

/** A wait that this entry has asked for, and that no earlier entry has ended. */
interface Asked {
  /** Its kind, its name, and how many such came before it. */
  readonly key: string;
  readonly schema: CompiledSchema | undefined;
  /** How many waits of other names had ended when it was made. */
  readonly after: number;
  readonly promise: WatchedPromise<unknown>;
  /** Set once its deadline is stored. */
  stored?: NamedWait;
  isOver?: true;
}

/** The sleeps and the waits for signals of one entry of a tool. */
export class NamedWaits implements OpenWaits {
  /** The last commit that it began. */
  committed: Promise<unknown> | undefined;
  readonly #drive: Drive;
  readonly #start: IntendedCall;
  readonly #entry: ToolEntry;
  readonly #memos: Memos;
  readonly #steps: Steps;
  /** How many waits of each kind and name this entry has asked for, and has been given. */
  readonly #uses = new Map<string, { asked: number; given: number }>();
  #given = 0;
  #count = 0;
  /** Holds all that the tool awaits. */
  readonly #used = new Set<Asked>();

  constructor(drive: Drive, start: IntendedCall, entry: ToolEntry, memos: Memos, steps: Steps) {
    this.#drive = drive;
    this.#start = start;
    this.#entry = entry;
    this.#memos = memos;
    this.#steps = steps;
  }

  sleep(name: string, time: number | Date): Promise<unknown> {
    return this.#ask("sleep", name, () => sleepTerms(time));
  }

  waitFor(name: string, options: WaitOptions = {}): Promise<unknown> {
    return this.#ask("signal", name, () => signalTerms(options));
  }

  async advance(): Promise<CallPause | undefined> {
    const awaited = this.#awaited();
    if (awaited.size === 0) return undefined;
    const { shared, context } = this.#drive;
    const { invocationId } = this.#start.call;
    const waits = [...awaited.values()].map(({ stored }) => stored as NamedWait);
    const found = await this.#ifStill(async (tx) => {
      this.#steps.storeFailures(tx);
      setWaits(tx, invocationId, waits);
      offerKeptSignals(tx, invocationId, await this.#keptFor(waits));
      const wait = firstEndedWait(tx, invocationId);
      const address = wait?.offer && addresses.signalBody(wait.offer.seq);
      return wait && { wait, body: address && (await shared.session.getValue(address, context)) };
    });
    if (!found) return { for: "waits", interruptible: this.#start.tool.interruptible };

    const { wait, body } = found;
    const asked = awaited.get(wait.seq) as Asked;
    const parsed = await parseSignal(asked.schema, body?.value);
    if (parsed.ok) {
      await this.#end(asked, wait, body, parsed.value);
    } else {
      await this.#ifStill(async (tx) => {
        const kept = await this.#keptFor(waits);
        declineSignal(tx, invocationId, wait, { body: body as SignalBody, problem: parsed.error, kept });
      });
    }
    this.#entry.moved();
    return undefined;
  }

  #ask(kind: NamedWait["kind"], name: string, check: () => WaitTerms): Promise<unknown> {
    const entry = this.#entry;
    if (entry.hasStopped()) return new Promise(() => {});
    try {
      this.#refuseMisuse();
      checkName(name, "A wait's name");
      const { schema, deadline } = check();
      const uses = this.#usesOf(kind, name);
      const key = `${kind}/${uses.asked}/${name}`;
      const after = this.#given - uses.given;
      const hasEnded = this.#memos.names.has(ENDED + key);
      const isNew = !hasEnded && !this.#memos.names.has(BEGUN + key);
      if (isNew && kind === "signal") this.#refuseRival(name, after);
      const until = isNew ? deadline(this.#drive.shared.clock.now()) : undefined;
      uses.asked++;
      this.#count++;
      entry.waits = this;

      const promise = new WatchedPromise(hasEnded ? undefined : () => this.#noteUse(asked));
      const asked: Asked = { key, schema, after, promise };
      if (hasEnded) this.#give(asked, { kind, name }, () => this.#replay(asked, name));
      else entry.track(() => this.#begin(asked, { kind, name, until })).catch((error) => fail(asked, error));
      return promise;
    } catch (error) {
      const promise = new WatchedPromise();
      WatchedPromise.rejectWith(promise, error);
      return promise;
    }
  }

  #usesOf(kind: NamedWait["kind"], name: string) {
    const uses = this.#uses.get(`${kind}/${name}`) ?? { asked: 0, given: 0 };
    this.#uses.set(`${kind}/${name}`, uses);
    return uses;
  }

  /**
   * A wait that has lost a race within an async function or a `Promise.all`, or to one, still looks awaited. It would
   * swallow the signal of the next wait of its name, so that one is refused, whether or not a signal ever comes.
   */
  #refuseRival(name: string, after: number): void {
    for (const older of this.#awaited().values()) {
      if (older.stored?.kind !== "signal" || older.stored.name !== name || older.after === after) continue;
      throw new InvalidInput(
        `An earlier waitFor(${JSON.stringify(name)}) of this call is still awaited, and would take this one's signal. If it lost a race, keep its promise and race that again. Otherwise give each wait its own name.`,
      );
    }
  }

  #refuseMisuse(): void {
    const { name, replay } = this.#start.tool;
    if (this.#drive.shared.stopped) throw this.#drive.shared.stopped;
    if (this.#entry.state === "ended") throw new InvocationEnded(name);
    if (replay !== "safe")
      throw new InvalidInput(
        `${name} cannot wait, because a tool that waits is run again from the top. Give it replay: "safe", and put its effects in steps.`,
      );
    if (this.#entry.isInStep) throw waitInStep();
    if (this.#count >= MAX_WAITS)
      throw new InvalidInput(
        "One call can wait 10,000 times. Return, and go on in another call or with a schedule.",
      );
  }

  /** Stores the deadline of a new wait, or reads what the first entry stored. */
  async #begin(asked: Asked, { kind, name, until }: Omit<NamedWait, "seq">): Promise<void> {
    const memo = BEGUN + asked.key;
    if (!this.#memos.names.has(memo)) await this.#commit((tx) => this.#note(tx, memo, until));
    const stored = (await this.#memos.get(memo, this.#drive.context)) as number | undefined;
    asked.stored = { kind, name, seq: this.#memos.seqOf(memo), until: stored };
  }

  /** What is stored is the value as it was sent, since a schema may make something of it that JSON cannot hold. */
  #replay({ key, schema }: Asked, name: string): unknown {
    const value = this.#memos.get(ENDED + key, this.#drive.context);
    return schema ? this.#parseAgain(schema, value, name) : value;
  }

  async #parseAgain(schema: CompiledSchema, value: unknown, name: string): Promise<unknown> {
    const parsed = await parseSignal(schema, (await value) as JsonValue | undefined);
    if (parsed.ok) return parsed.value;
    throw new InvalidInput(
      `Signal ${JSON.stringify(name)} was taken under another schema, and does not fit this one. ${parsed.error}`,
    );
  }

  async #end(asked: Asked, wait: NamedWait, body: SignalBody | undefined, value: unknown): Promise<void> {
    const { shared, context } = this.#drive;
    const { invocationId } = this.#start.call;
    const { offer } = wait;
    const hasEnded = await this.#ifStill(async (tx) => {
      // An older signal may have been offered to one of its waits since.
      const first = firstEndedWait(tx, invocationId);
      if (first?.seq !== wait.seq || first.offer?.seq !== offer?.seq) return false;
      endWait(
        tx,
        invocationId,
        wait,
        offer && (await shared.session.getValue(addresses.signalTally, context)),
      );
      this.#memos.delete(tx, BEGUN + asked.key);
      this.#note(tx, ENDED + asked.key, body?.value);
      if (offer) tx.onCommit(() => shared.keptSignals.taken(offer));
      return true;
    });
    if (!hasEnded) return;
    // The tool acts on the outcome, so power loss must not take that back.
    await shared.sync(context);
    this.#give(asked, wait, () => value);
  }

  #give(asked: Asked, { kind, name }: Pick<NamedWait, "kind" | "name">, read: () => unknown): void {
    asked.isOver = true;
    this.#entry.give(asked.promise, this.#memos.seqOf(ENDED + asked.key), () => {
      this.#given++;
      this.#usesOf(kind, name).given++;
      return read();
    });
  }

  #noteUse(asked: Asked): void {
    if (this.#entry.hasStopped()) return;
    if (this.#entry.isInStep) fail(asked, waitInStep());
    this.#used.add(asked);
    this.#entry.moved();
  }

  /** The open waits that the tool awaits, by `seq`. */
  #awaited(): Map<number, Asked> {
    const awaited = new Map<number, Asked>();
    for (const asked of this.#used) {
      if (asked.isOver || !asked.promise.isAwaited) this.#used.delete(asked);
      else if (asked.stored) awaited.set(asked.stored.seq, asked);
    }
    if (awaited.size <= MAX_AWAITED) return awaited;
    throw new InvalidInput(`A call can await ${MAX_AWAITED} waits at once. Await them one after another.`);
  }

  #keptFor(waits: readonly NamedWait[]) {
    const names = waits.flatMap(({ kind, name }) => (kind === "signal" ? name : []));
    return this.#drive.shared.keptSignals.read(names, this.#drive.context);
  }

  #note(tx: Transaction, memo: string, value: JsonValue | undefined): void {
    this.#memos.write(tx, memo, value);
    noteProgress(tx, this.#start.call.invocationId);
  }

  /** No wait ends in a run that was aborted, nor once the tool has moved, as it may no longer await it. */
  #ifStill<T>(planner: Planner<T>): Promise<T | undefined> {
    return this.#commit((tx) => (this.#entry.isStill && !tx.cancelled ? planner(tx) : undefined));
  }

  #commit<T>(planner: Planner<T>): Promise<T> {
    const committed = commit(this.#drive.lane, this.#drive.context, planner);
    this.committed = committed.catch(() => {});
    return committed;
  }
}

function fail(asked: Asked, error: unknown): void {
  if (asked.isOver) return;
  asked.isOver = true;
  WatchedPromise.rejectWith(asked.promise, error);
}

function waitInStep(): InvalidInput {
  return new InvalidInput(
    "A step cannot wait, because it must finish before its tool stops. Wait between steps.",
  );
}
