// What a caller is told has happened is what it asked for.
import { hasEnded, type Outcome } from "@keelson/core";
import { ancestry, viewAt } from "../checks/view.ts";
import type { Act } from "./act.ts";

/** Only a subagent is stopped with no call of `abort` on its own lane. */
export function checkAbortWasAsked({ world, promises, name }: Act, outcome: Outcome) {
  if (outcome.kind === "aborted" && !name.includes("/"))
    world.check("an outcome agrees with what happened", promises.aborting.has(name), outcome.runId);
}

export function checkNavigation({ run }: Act, outcome: Outcome, target: string | null, summarize: boolean) {
  if (!hasEnded(outcome)) return;
  const { world, witness } = run;
  const { runId, kind, tipId, fromTipId } = outcome;
  const branch = [...ancestry(run, tipId)];
  const own = branch.filter(({ id }) => witness.placedBy.get(id) === runId);
  const base = own.length > 0 ? own.at(-1)?.parentId : tipId;
  const isLeft = viewAt(run, fromTipId).some(
    ({ entry, marks }) => marks.length > 0 && !branch.includes(entry),
  );
  const hasSummary = own.some(({ type }) => type === "branch_summary");
  const holds =
    kind === "completed" ? base === target && (hasSummary || !summarize || !isLeft) : base === fromTipId;
  world.check("a navigation ends where it was asked to", holds, runId);
}

/** The answer to a message is the outcome of the run that took it in, or of the abort that drained it. */
export function checkAnswer({ run }: Act, outcome: Outcome, entryId: string) {
  if (!hasEnded(outcome)) return;
  const { steer = [], followUp = [] } = outcome.drained ?? {};
  const isOwn =
    run.witness.placedBy.get(entryId) === outcome.runId ||
    [...steer, ...followUp].some((item) => item.entryId === entryId);
  run.world.check("a message is answered by its own run", isOwn, `${entryId} by ${outcome.runId}`);
}
