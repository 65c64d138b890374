import { addresses, type CallPause, charge, noteProgress, type ToolOutput } from "@keelson/core/internal";
import {
  type Context,
  checkFlags,
  checkName,
  checkOptions,
  checkUsage,
  errorMessage,
  frozen,
  InvalidInput,
  type JsonValue,
  spellOutJson,
  toJson,
  withAbortSignal,
  write,
} from "@keelson/session";
import { commit, commitDurably, type Transaction } from "../../commit/committer.ts";
import { InvocationEnded } from "../../errors.ts";
import { toToolOutcome } from "../../input/tool-result.ts";
import type { AsJson, PlannedCall, ToolInvocation } from "../../tool.ts";
import type { Drive, IntendedCall } from "../drive.ts";
import { Memos } from "./memos.ts";
import { Updates } from "./updates.ts";

/** Ends an entry of a tool with no result. */
export class ToolSuspended extends Error {
  override readonly name = "ToolSuspended";
  readonly pause: CallPause;
  constructor(pause: CallPause = {}) {
    super("The tool stopped to wait. Let this error through.");
    this.pause = pause;
  }
}

/**
 * For a `safe` tool whose child run has suspended: the tool is entered again when that run can go on or has ended.
 * @param until A time at which it is entered again in any case.
 */
export function waitForChild(until?: number): never {
  throw new ToolSuspended({ child: { until } });
}

/** What a tool is told of a call, both before it starts and while it runs. */
export function plannedCall(
  { operationId, lane, shared }: Drive,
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
    harness: shared.harness,
    toolContext,
    transcript,
  };
}

/** One run of a tool: the `call` that it is handed, and what it has stored through that. */
export class Invocation {
  readonly controller = new AbortController();
  readonly call: ToolInvocation;
  readonly memos: Memos;
  readonly updates: Updates;
  hasCheckpoint: boolean;
  /** Cleared before the outcome is put on the line, so that nothing from the tool can land after it. */
  open = true;
  readonly #drive: Drive;
  readonly #start: IntendedCall;
  readonly #steps = new Map<string, Promise<unknown>>();
  #nextCheckpoint: ToolOutput | undefined;
  #lastMemo: Promise<void> | undefined;

  constructor(drive: Drive, start: IntendedCall, context: Context) {
    this.#drive = drive;
    this.#start = start;
    this.memos = start.memos ?? new Memos(drive.shared.session, start.call.invocationId);
    this.updates = new Updates(drive, start.call);
    this.hasCheckpoint = start.memos !== undefined;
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
      getMemo: <T>(name: string) => observed(this.#getMemo(name)) as Promise<T | undefined>,
      setMemo: (name, value) => observed(this.#setMemo(name, value)),
      step: <T>(name: string, work: () => T | Promise<T>) =>
        observed(this.#step(name, work)) as Promise<AsJson<T>>,
      recordUsage: (usage) =>
        observed(
          this.#store((tx) =>
            charge(tx, { source: "tool", entryId: invocationId, usage: checkUsage(usage) }),
          ),
        ),
      // Last, since V8 is slow to add fields to an object that began as a copy.
      ...plannedCall(drive, start.call, start.toolContext),
    };
  }

  #update(partial: unknown, checkpoint: boolean): void {
    const { lane, shared, context } = this.#drive;
    if (!this.open || shared.stopped) return;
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
  async #getMemo(name: string): Promise<unknown> {
    await this.#lastMemo;
    return structuredClone(await this.memos.get(name, this.#drive.context));
  }

  async #setMemo(name: string, input: unknown): Promise<void> {
    checkName(name, "A memo's name");
    const value = input === undefined ? undefined : (toJson(input, `Memo ${name}`) as JsonValue);
    // Only a new memo is progress, or a tool that rewrites one and then crashes would be replayed for ever.
    const isNew = !this.memos.names.has(name);
    this.#refuseIfEnded();
    this.memos.names.add(name);
    const stored = this.#store(
      (tx) => tx.write(write.set(addresses.memo(this.call.invocationId, name), { value })),
      isNew,
    );
    this.#lastMemo = stored.then(() => this.memos.noteStored(name, value));
    await this.#lastMemo;
  }

  async #step(name: string, work: () => unknown): Promise<unknown> {
    checkName(name, "A step's name");
    if (!this.memos.names.has(name) && !this.#steps.has(name)) {
      this.#refuseIfEnded();
      const done = (async () => this.#setMemo(name, stepResult(name, await work())))();
      this.#steps.set(
        name,
        done.finally(() => this.#steps.delete(name)),
      );
    }
    await this.#steps.get(name);
    return this.#getMemo(name);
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
    if (!this.open) throw new InvocationEnded(this.#start.tool.name);
  }
}

function stepResult(name: string, result: unknown): JsonValue | undefined {
  try {
    return result === undefined ? undefined : spellOutJson(result, "Its result");
  } catch (cause) {
    throw new InvalidInput(`Step ${name} did run. ${errorMessage(cause)}`, { cause });
  }
}

/** A tool need not await these calls, and one that fails after a close must not take the process down. */
function observed<T>(promise: Promise<T>): Promise<T> {
  promise.catch(() => {});
  return promise;
}
