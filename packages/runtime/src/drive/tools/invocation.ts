import { addresses, charge, noteProgress, type ToolOutput } from "@keelson/core/internal";
import {
  type Context,
  checkFlags,
  checkOptions,
  checkUsage,
  frozen,
  type JsonValue,
  toJson,
  withAbortSignal,
  write,
} from "@keelson/session";
import { commit, commitDurably, type Transaction } from "../../commit/committer.ts";
import { InvocationEnded } from "../../errors.ts";
import { toToolOutcome } from "../../input/tool-result.ts";
import type { AsJson, PlannedCall, ToolInvocation, WaitOptions } from "../../tool.ts";
import type { Drive, IntendedCall } from "../drive.ts";
import { checkMemoName, Memos } from "./memos.ts";
import { NamedWaits } from "./named-waits.ts";
import { Steps } from "./steps.ts";
import { ToolEntry, ToolSuspended } from "./tool-entry.ts";
import { Updates } from "./updates.ts";

/** For a `safe` tool whose child run has suspended: the tool is entered again when that run can go on or has ended. */
export function waitForChild(): never {
  throw new ToolSuspended({ for: "child" });
}

/** What a tool is told of a call, both before it starts and while it runs. */
export function plannedCall(
  { operationId, lane, shared, run }: Drive,
  { invocationId, toolCallId }: Pick<PlannedCall, "invocationId" | "toolCallId">,
  toolContext: unknown,
): PlannedCall {
  const entries = lane.transcript;
  // The list only grows, so it is copied only for a tool that asks.
  const { length } = entries;
  const transcript = () => entries.slice(0, length);
  return {
    invocationId,
    toolCallId,
    operationId,
    lane: lane.name,
    actor: run.actor,
    metadata: run.metadata,
    harness: shared.harness,
    toolContext,
    transcript,
  };
}

/** One entry of a tool: the `call` that it is handed, and what it has stored through that. */
export class Invocation {
  readonly controller = new AbortController();
  readonly call: ToolInvocation;
  readonly memos: Memos;
  readonly updates: Updates;
  hasCheckpoint: boolean;
  readonly entry = new ToolEntry(() => this.#reportLateWork());
  readonly #drive: Drive;
  readonly #start: IntendedCall;
  readonly #steps: Steps;
  #waits: NamedWaits | undefined;
  #nextCheckpoint: ToolOutput | undefined;
  #lastMemo: Promise<void> | undefined;

  constructor(drive: Drive, start: IntendedCall, context: Context) {
    this.#drive = drive;
    this.#start = start;
    this.memos = start.memos ?? new Memos(drive.shared, start.call.invocationId);
    this.updates = new Updates(drive, start.call);
    this.hasCheckpoint = start.memos !== undefined;
    this.#steps = new Steps({
      memos: this.memos,
      entry: this.entry,
      get: (name) => this.#getMemo(name),
      set: (name, value) => this.#setMemo(name, value),
      refuseIfEnded: () => this.#refuseIfEnded(),
    });
    if (start.memos?.hasWaits) this.entry.waits = this.#namedWaits();
    const { invocationId } = start.call;
    const { signal } = this.controller;
    this.call = {
      takesFiles: drive.shared.findModel(drive.lane.configuration.model)?.takesFiles === true,
      signal,
      context: withAbortSignal(signal, context),
      update: (partial, options = {}) =>
        this.#update(
          partial,
          checkFlags(checkOptions(options, "update", ["checkpoint"]), "checkpoint").checkpoint === true,
        ),
      getMemo: <T>(name: string) => this.#track(async () => this.#getMemo(name)) as Promise<T | undefined>,
      setMemo: (name, value) => this.#track(() => this.#setMemo(checkMemoName(name, "A memo's name"), value)),
      step: <T>(name: string, work: () => T | Promise<T>) =>
        this.#steps.run(name, work) as Promise<AsJson<T>>,
      sleep: (name, time) => this.#namedWaits().sleep(name, time) as Promise<void>,
      waitFor: (name: string, options?: WaitOptions) =>
        this.#namedWaits().waitFor(name, options) as Promise<never>,
      recordUsage: (usage) =>
        this.#track(() =>
          this.#store((tx) =>
            charge(tx, { source: "tool", entryId: invocationId, usage: checkUsage(usage) }),
          ),
        ),
      // Last, since V8 is slow to add fields to an object that began as a copy.
      ...plannedCall(drive, start.call, start.toolContext),
    };
  }

  /** Resolves once what the tool has stored of its waits is in the lane's state. */
  get waitsStored(): Promise<unknown> | undefined {
    return this.#waits?.committed;
  }

  #namedWaits(): NamedWaits {
    this.#waits ??= new NamedWaits(this.#drive, this.#start, this.entry, this.memos, this.#steps);
    return this.#waits;
  }

  #track<T>(work: () => Promise<T>): Promise<T> {
    return observed(this.entry.track(work));
  }

  #reportLateWork(): void {
    const { lane, context } = this.#drive;
    const { invocationId, toolName } = this.#start.call;
    const error = `${toolName} went on after it had stopped to wait, and that work was dropped. Put whatever it awaits beside a wait in call.step.`;
    void lane.emit({ type: "wait_error", invocationId, toolName, error }, context);
  }

  #update(partial: unknown, checkpoint: boolean): void {
    const { lane, shared, context } = this.#drive;
    if (this.entry.state !== "running" || shared.stopped) return;
    const { call } = this.#start;
    const { content, details } = toToolOutcome(partial);
    const partialResult = frozen({ content, details });
    this.updates.show(partialResult);
    if (!checkpoint) return;
    this.hasCheckpoint = true;
    // Only the latest counts, so a burst of them shares one job and cannot crowd the line.
    const queued = this.#nextCheckpoint !== undefined;
    this.#nextCheckpoint = partialResult;
    if (queued) return;
    const stored = commit(lane, context, (tx) => {
      tx.write(write.set(addresses.toolCheckpoint(call.invocationId), this.#nextCheckpoint ?? partialResult));
      this.#nextCheckpoint = undefined;
    });
    observed(stored);
  }

  /** A memo that is on its way to storage is read once it is there. */
  #getMemo(name: string): unknown {
    const get = () => this.memos.get(name, this.#drive.context);
    return this.#lastMemo ? this.#lastMemo.then(get) : get();
  }

  async #setMemo(name: string, input: unknown): Promise<void> {
    const value = input === undefined ? undefined : (toJson(input, `Memo ${name}`) as JsonValue);
    // Only a new memo is progress, or a tool that rewrites one and then crashes would be replayed for ever.
    const isNew = !this.memos.names.has(name);
    this.#refuseIfEnded();
    this.memos.names.add(name);
    this.#lastMemo = this.#store((tx) => this.memos.write(tx, name, value), isNew);
    await this.#lastMemo;
  }

  async #store(planner: (tx: Transaction) => void, isProgress = true): Promise<void> {
    this.#refuseIfEnded();
    await commitDurably(this.#drive.lane, this.#drive.context, (tx) => {
      planner(tx);
      if (isProgress) noteProgress(tx, this.call.invocationId);
    });
  }

  #refuseIfEnded(): void {
    if (this.#drive.shared.stopped) throw this.#drive.shared.stopped;
    if (this.entry.state !== "running") throw new InvocationEnded(this.#start.tool.name);
  }
}

/** A tool need not await these calls, and one that fails after a close must not take the process down. */
function observed<T>(promise: Promise<T>): Promise<T> {
  promise.catch(() => {});
  return promise;
}
