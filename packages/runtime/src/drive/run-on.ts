// The commit of a run's start or of an outcome goes on with the steps that follow, until one needs an effect. They are the same
// steps that the drive would take one commit at a time, so merging them changes only how many commits there are.
//
// A schema or a prompt function that answers at once is asked within the commit. Only calling it shows whether it does, so
// the lane remembers how each kind of step went when it was last prepared off the line. Code that has to wait is thus not
// called twice at each turn, and code that kills its process finds the outcome stored after the restart.
import { type Draft, suspensionOf } from "@keelson/core/internal";
import type { Transaction } from "../commit/committer.ts";
import { prepareCheckpoint } from "./checkpoint.ts";
import type { Drive } from "./drive.ts";
import { prepareRequest } from "./prompt.ts";
import { type Preparation, type Step, withEffects, withoutWaiting } from "./step.ts";
import { prepareCalls } from "./tools/prepare-calls.ts";

/** Adds steps to a commit in which nothing of the operation is running any more. */
export function runOn(tx: Transaction, drive: Drive): void {
  const mayAsk = () => drive.isOpen && drive.lane.instantSteps.has(tx.operation.state.at);
  while (mayGoOn(tx, drive)) {
    const preparation = prepareNext(drive, tx);
    const step = preparation && withoutWaiting(preparation, mayAsk);
    step?.plan(tx);
    if (!step || step.intends) return;
  }
}

/** Prepares the step of the state that the operation is in, off the line, and commits it. */
export async function prepareAndTake(drive: Drive, preparation: Preparation<Step>): Promise<void> {
  const { at } = drive.operation.state;
  let isInstant: boolean | undefined;
  const step = await withEffects(preparation, (wasInstant) => {
    isInstant = wasInstant && isInstant !== false;
  });
  // The one query of a run's start is its first request's.
  if (isInstant) drive.lane.instantSteps.add(at === "starting" ? "assistant.ready" : at);
  else if (isInstant === false) drive.lane.instantSteps.delete(at);
  if (at !== "starting" && at !== "checkpoint") return drive.take(step);
  return drive.take({
    name: step.name,
    plan(tx) {
      step.plan(tx);
      runOn(tx, drive);
    },
  });
}

function mayGoOn(tx: Transaction, { operationId, isOpen, shared, permissions }: Drive): boolean {
  if (tx.state.operation?.meta.id !== operationId || tx.cancelled || !isOpen) return false;
  // Calling a direct listener is an effect too. It may stop, steer or reconfigure the lane before the next step.
  return (
    !shared.bus.hasListener(tx.plan.events) && !suspensionOf(tx.classified(), shared, tx.now, permissions)
  );
}

function prepareNext(drive: Drive, draft: Draft): Preparation<Step> | undefined {
  switch (draft.operation.state.at) {
    case "checkpoint":
      return prepareCheckpoint(drive, draft);
    case "assistant.ready":
      return prepareRequest(drive, draft);
    case "tools":
      return prepareCalls(drive, draft);
    default:
      // The other states wait, or read storage.
      return undefined;
  }
}
