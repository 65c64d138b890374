// The commit of an effect's outcome goes on with the steps that follow, until one needs an effect. They are the same
// steps that the drive would take one commit at a time, so merging them changes only how many commits there are.
import { type Draft, suspensionOf } from "@keelson/core/internal";
import type { Transaction } from "../commit/committer.ts";
import { prepareCheckpoint } from "./checkpoint.ts";
import type { Drive } from "./drive.ts";
import { prepareRequest } from "./prompt.ts";
import { type Preparation, type Step, withoutEffects } from "./step.ts";
import { prepareCalls } from "./tools/prepare-calls.ts";

/** Adds steps to a commit in which nothing of the operation is running any more. */
export function runOn(tx: Transaction, drive: Drive): void {
  while (mayGoOn(tx, drive)) {
    const preparation = prepareNext(drive, tx);
    const step = preparation && withoutEffects(preparation);
    step?.plan(tx);
    if (!step || step.intends) return;
  }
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
