// A run that a quota holds stands where one that waits for a retry does, but has not failed and spends no attempt.

import type { QuotaAnswer } from "../quotas/admission.ts";
import type { Operation } from "../state/operation.ts";
import type { Draft } from "./draft.ts";
import { mark } from "./marks.ts";

/** From a `ready` state: a quota has no room for the request yet. */
export function waitForQuota(draft: Draft, answer: Extract<QuotaAnswer, { kind: "held" }>): void {
  const state = draft.at<"assistant.ready" | "summary.ready">();
  const { key, until, asksAt, places } = answer;
  // The store's clock need not be this one.
  const skewMs = draft.now - answer.now;
  const quota = { key, until: until + skewMs };
  const wait = { attempt: state.attempt, notBefore: asksAt + skewMs, since: draft.now, quota };
  // A run that has its place in line is only asking again, unless a retry wait has come between.
  if (!state.turn.places || state.attempt > 1) mark(draft, { kind: "quota", name: key, until: quota.until });
  draft.enter(
    "task" in state
      ? { at: "summary.retry_wait", task: state.task, ...wait }
      : { at: "assistant.retry_wait", ...wait },
    { turn: { ...state.turn, places } },
  );
}

/** Whether a quota holds the operation. */
export function waitsForQuota({ state }: Operation): boolean {
  return "notBefore" in state && state.quota !== undefined;
}
