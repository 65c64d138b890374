import { isDeepStrictEqual } from "node:util";
import { hasEnded, type Limits, type OperationResult, type Outcome } from "@keelson/core";
import { type ApprovalDecision, type Attribution, messageText } from "@keelson/session";
import { wordsOf } from "../application/marks.ts";
import type { Disk } from "../session/disk.ts";
import type { World } from "../world/world.ts";

interface Terms extends Attribution {
  readonly at?: string | null;
  readonly notBefore?: number;
  readonly limits?: Partial<Limits>;
}

/** What callers have been told. It outlives every process, and nothing may ever contradict it. */
export class Promises {
  /** The inputs that were acknowledged. */
  inputs = new Set<string>();
  /** The inputs that someone tried to take back, and those for which that was confirmed. */
  cancelling = new Set<string>();
  cancelled = new Set<string>();
  /** The lanes on which someone has asked for an abort. */
  aborting = new Set<string>();
  /** The operations whose abort was acknowledged. */
  aborted = new Set<string>();
  /** The invocations that someone tried to approve, and the decisions that were acknowledged. */
  approving = new Set<string>();
  decisions = new Map<string, ApprovalDecision["decision"]>();
  /** The number of the edit in each of those decisions, or undefined. */
  edits = new Map<string, unknown>();
  /** The time before which each delayed input must not be delivered. */
  notBefore = new Map<string, number>();
  /** Who each message is from, and the entry that one is to follow. */
  senders = new Map<string, Attribution>();
  follows = new Map<string, string | null>();
  /** All who have set a schedule with each message. */
  schedulers = new Map<string, Attribution[]>();
  /** The limits that some messages set for their runs. */
  limits = new Map<string, Partial<Limits>>();
  #signals = new Set<string>();
  #resolutions = new Map<string, string>();
  #results = new Map<string, Pick<OperationResult, "kind" | "tipId" | "endedAt">>();
  #world: World;
  #disk: Disk;

  constructor(world: World, disk: Disk) {
    this.#world = world;
    this.#disk = disk;
  }

  /** Notes what a message is sent with. Call it before any call that gives a run a message to act on. */
  sending(token: string, { actor, metadata, at, notBefore, limits }: Terms) {
    this.senders.set(token, { actor, metadata });
    if (at !== undefined) this.follows.set(token, at);
    if (notBefore) this.notBefore.set(token, notBefore);
    if (limits) this.limits.set(token, limits);
  }

  input(token: string) {
    this.#world.check("acknowledged means synced", this.#disk.isDurable(token), token);
    this.inputs.add(token);
  }

  outcome(outcome: Outcome) {
    this.#world.count(
      "outcomes",
      outcome.kind === "suspended" ? `suspended: ${outcome.reason}` : outcome.kind,
    );
    if (!hasEnded(outcome)) return;
    const { kind, runId, tipId, endedAt } = outcome;
    const world = this.#world;
    world.check(
      "acknowledged means synced",
      this.#disk.isDurable(`result/${runId}`),
      `the result of ${runId}`,
    );
    const told = { kind, tipId, endedAt };
    world.check("a result never changes", isDeepStrictEqual(this.#results.get(runId) ?? told, told), runId);
    this.#results.set(runId, told);
    const { records } = this.#disk;
    const stored = records.all("result").get(runId);
    const final = records.entries.get(stored?.finalEntryId ?? "");
    const ending = ({ kind, error, output }: Pick<OperationResult, "kind" | "error" | "output">) => [
      kind,
      error,
      output,
    ];
    const isAsStored =
      stored &&
      isDeepStrictEqual(ending(outcome), ending(stored)) &&
      (final?.type === "message" && wordsOf(final.message)) ===
        (!!outcome.finalMessage && wordsOf(outcome.finalMessage));
    // A redaction can come between the reading of a result and its sync.
    const mayDiffer = stored && records.all("redacted").size > 0;
    world.check("a caller is told the outcome that is stored", isAsStored || mayDiffer, runId);
  }

  decision(invocationId: string, { decision, args }: ApprovalDecision) {
    const edit = this.edits.has(invocationId) ? this.edits.get(invocationId) : args?.edit;
    this.#world.check("the first decision stands", edit === args?.edit, `edit ${edit}, then ${args?.edit}`);
    this.edits.set(invocationId, edit);
    const first = this.decisions.get(invocationId) ?? decision;
    this.#world.check("the first decision stands", first === decision, `${first}, then ${decision}`);
    this.decisions.set(invocationId, decision);
  }

  signal(id: string) {
    this.#world.check("acknowledged means synced", this.#disk.isDurable(`signal/${id}`), id);
    this.#signals.add(id);
  }

  resolution(invocationId: string, result: string) {
    const world = this.#world;
    world.check("acknowledged means synced", this.#disk.isDurable(`resolved/${invocationId}`), result);
    const first = this.#resolutions.get(invocationId) ?? result;
    world.check("the first result stands", first === result, `${first}, then ${result}`);
    this.#resolutions.set(invocationId, result);
  }

  /** Holds the disk to all of it. */
  verify() {
    const world = this.#world;
    const { records } = this.#disk;
    for (const token of this.inputs) {
      const places = records.places.get(token) ?? 0;
      const holds = this.cancelled.has(token) ? places === 0 : places === 1 || this.cancelling.has(token);
      world.check("input is in exactly one place", holds, `${token} is in ${places}`);
    }
    for (const id of this.#signals)
      world.check("a signal is kept or taken once", records.all("signal").has(id), id);
    for (const [invocationId, result] of this.#resolutions) {
      const entry = records.entries.get(invocationId);
      const shown =
        entry?.type === "message" ? messageText(entry.message).match(/^answer\d+;?/)?.[0] : undefined;
      const holds = records.all("resolved").has(invocationId) && (shown ?? result) === result;
      world.check("the first result stands", holds, `${result}, then ${shown}`);
    }
    for (const [runId, told] of this.#results) {
      const { kind, tipId, endedAt } = records.all("result").get(runId) ?? {};
      world.check("a result never changes", isDeepStrictEqual({ kind, tipId, endedAt }, told), runId);
    }
    for (const runId of this.aborted) {
      const standing =
        records.all("result").get(runId)?.kind ?? records.all("op.state").get(runId)?.control.status;
      world.check(
        "an abort holds",
        standing === "aborted" || standing === "cancel_requested",
        `${runId} is ${standing}`,
      );
    }
    for (const [invocationId, decision] of this.decisions) {
      const call = records.call(invocationId);
      const stored =
        records.entries.get(invocationId) ?? (call?.status === "outcome_ready" ? call.result : call);
      const approval = stored && "approval" in stored ? stored.approval : undefined;
      const expiresAt = stored && "expiresAt" in stored ? stored.expiresAt : undefined;
      const standing =
        approval?.decision ?? (expiresAt !== undefined && expiresAt <= world.now ? "expired" : "lost");
      world.check("the first decision stands", standing === decision, `${decision}, then ${standing}`);
    }
  }
}
