import { isDeepStrictEqual } from "node:util";
import type { OperationResult, Question } from "@keelson/core";
import type { StoredResult } from "@keelson/core/internal";
import type { Change } from "../session/records.ts";
import type { Run } from "../session/run.ts";

/** Between the look that finds a question open and the call of `onWait` there is a sync, and no more. */
const TOLD_WITHIN_MS = 1000;

interface Asked {
  readonly kind: Question["kind"];
  readonly invocationId: string;
  readonly args: unknown;
  /** The number of the commit that asked it. */
  readonly commit: number;
  lastOpenAt: number;
}

const idOf = ({ kind, invocationId }: Pick<Question, "kind" | "invocationId">) => `${kind}/${invocationId}`;

/** What one session's `onResult` and `onWait` have heard, in all processes, held against what it stores. */
export class Outboxes {
  /** The runs and the questions for which a handler has returned. */
  readonly heard = new Set<string>();
  /** Those for which one has thrown. */
  readonly refused = new Set<string>();
  readonly #offered = new Set<string>();
  readonly #asked = new Map<string, Asked>();
  #wereOpen: Asked[] = [];
  readonly #run: Run;

  constructor(run: Run) {
    this.#run = run;
  }

  /** The results that `onResult` is to hear, oldest first. */
  get results(): StoredResult[] {
    const { disk, parents } = this.#run;
    return [...disk.records.all("result").values()].filter(
      ({ operation, runId, reportsTo }) => operation === "run" && !reportsTo && !parents.has(runId),
    );
  }

  /** The questions that nobody has answered. One whose time is up is among them until that is stored. */
  get questions() {
    const { records } = this.#run.disk;
    const running = [...records.all("op.state")].filter(([, { control }]) => control.status === "running");
    return running
      .flatMap(([operationId]) => records.callsOf(operationId))
      .flatMap((call) => {
        const isApproval = call.status === "awaiting_approval" && !call.approval;
        if (!isApproval && (call.status !== "awaiting_result" || call.ended)) return [];
        const { invocationId, args, expiresAt = Number.POSITIVE_INFINITY } = call;
        const kind: Question["kind"] = isApproval ? "approval" : "external";
        return { id: idOf({ kind, invocationId }), kind, invocationId, args, expiresAt };
      });
  }

  /** `onResult` is called. Gives what to put in `heard` when it returns. */
  offerResult(result: OperationResult, isHolder: boolean) {
    const { world, promises, disk } = this.#run;
    const { runId } = result;
    promises.outcome(result);
    const { results } = this;
    const place = results.findIndex((each) => each.runId === runId);
    world.check("onResult hears only of the application's runs", place >= 0, runId);
    const passed = results.slice(0, place).find((earlier) => !this.#offered.has(earlier.runId));
    world.check("results are offered in order", !passed, `${runId} comes before ${passed?.runId}`);
    const isKept = disk.records.all("pending").has(`result/${runId}`);
    world.check("what has left an outbox is not offered again", isKept || !isHolder, runId);
    this.#offered.add(runId);
    return runId;
  }

  /** `onWait` is called. Gives what to put in `heard` when it returns. */
  offerQuestion(question: Question, isPrompt: boolean) {
    const { world, disk } = this.#run;
    const id = idOf(question);
    const asked = this.#asked.get(id);
    const isTrue = asked && asked.commit <= disk.synced && isDeepStrictEqual(asked.args, question.args);
    world.check("onWait hears of a question as it is synced", isTrue, id);
    const open = this.questions.find((each) => each.id === id);
    const openUntil = open ? open.expiresAt : (asked?.lastOpenAt ?? 0);
    world.check(
      "onWait does not hear of a wait that is over",
      !isPrompt || world.now < openUntil + TOLD_WITHIN_MS,
      id,
    );
    return id;
  }

  checkCommit(changes: readonly Change[]) {
    const { world, disk } = this.#run;
    const open = this.questions;
    for (const asked of this.#wereOpen) asked.lastOpenAt = world.now;
    this.#wereOpen = open.map((question) => {
      const earlier = this.#asked.get(question.id);
      // After a power loss, the same call may ask in an earlier commit.
      const commit = Math.min(earlier?.commit ?? Number.POSITIVE_INFINITY, disk.log.length);
      const asked = { ...question, commit, lastOpenAt: world.now };
      this.#asked.set(question.id, asked);
      return asked;
    });

    for (const { name, key, before, after } of changes) {
      if (before === undefined || after !== undefined) continue;
      if (name === "pending" && key.startsWith("result/")) this.#checkHeard(key.slice("result/".length));
      // A session that is set aside has its rows made again when it is released.
      if (name !== "index" || !key.startsWith("untold/") || disk.records.all("pending").has("aside"))
        continue;
      const question = open.find(({ id }) => key === `untold/${id}`);
      if (question && question.expiresAt > world.now) this.#checkHeard(question.id);
    }
  }

  #checkHeard(id: string) {
    this.#run.world.check("an outbox keeps an item until its handler returns", this.heard.has(id), id);
  }
}
