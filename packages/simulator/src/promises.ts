import { isDeepStrictEqual } from "node:util";
import { hasEnded, type OperationResult, type Outcome } from "@keelson/core";
import type { ApprovalDecision } from "@keelson/session";
import type { Disk } from "./disk.ts";
import type { World } from "./world.ts";

/** What callers have been told. It outlives every process, and nothing may ever contradict it. */
export class Promises {
  /** The inputs that were acknowledged. */
  inputs = new Set<string>();
  /** The inputs that someone tried to take back, and those for which that was confirmed. */
  cancelling = new Set<string>();
  cancelled = new Set<string>();
  /** The operations whose abort was acknowledged. */
  aborted = new Set<string>();
  /** The invocations that someone tried to approve, and the decisions that were acknowledged. */
  approving = new Set<string>();
  decisions = new Map<string, ApprovalDecision["decision"]>();
  #results = new Map<string, Pick<OperationResult, "kind" | "tipId" | "endedAt">>();
  #world: World;
  #disk: Disk;

  constructor(world: World, disk: Disk) {
    this.#world = world;
    this.#disk = disk;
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
  }

  decision(invocationId: string, { decision }: ApprovalDecision) {
    const first = this.decisions.get(invocationId) ?? decision;
    this.#world.check("the first decision stands", first === decision, `${first}, then ${decision}`);
    this.decisions.set(invocationId, decision);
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
