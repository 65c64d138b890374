// The checks of a call's options that every `Host` makes, before it opens or stores anything.
import { type DecisionOptions, type MessageInput, toPromptMessage } from "@keelson/runtime";
import { checkName, checkOptions, err, InvalidInput, MAIN_LANE, ok, type Result } from "@keelson/session";
import type { HostAbortOptions, HostSendOptions, LaneChoice } from "./host.ts";
import { checkWhole } from "./options.ts";

/** Checks what `send` was given before its session is made, so that a refusal leaves nothing behind. */
export function checkSend(message: MessageInput, options: HostSendOptions, now: number) {
  return checked(() => {
    const { lane = MAIN_LANE, id, whenBusy } = checkOptions(options, "send", ["lane", "id", "whenBusy"]);
    checkName(lane, "A lane's name");
    if (id !== undefined) checkName(id, "A message's id");
    if (![undefined, "followUp", "steer"].includes(whenBusy)) {
      throw new InvalidInput('whenBusy is not known. Pass "followUp" or "steer".');
    }
    return toPromptMessage(message, now);
  });
}

/** The refusal of an `abort` with these options, if they are wrong. */
export function refuseAbort(options: HostAbortOptions) {
  const result = checked(() => checkOptions(options, "abort", ["lane", "operationId"]));
  return result.ok ? undefined : result;
}

/** The refusal of an `approve` or `deny` with these options, if they are wrong. */
export function refuseDecision(options: DecisionOptions) {
  const result = checked(() => checkOptions(options, "a decision", ["by", "reason"]));
  return result.ok ? undefined : result;
}

/** The lane that a `watch` names. @throws InvalidInput */
export function chosenLane(choice: LaneChoice): string {
  const { lane = MAIN_LANE } = checkOptions(choice, "watch", ["lane"]);
  return checkName(lane, "A lane's name");
}

/** How long a `close` waits for running effects. @throws InvalidInput */
export function closeTimeout(options: { readonly timeoutMs?: number }): number {
  const { timeoutMs = 30_000 } = checkOptions(options, "close", ["timeoutMs"]);
  checkWhole("timeoutMs", timeoutMs, 0);
  return timeoutMs;
}

function checked<T>(check: () => T): Result<T, InvalidInput> {
  try {
    return ok(check());
  } catch (error) {
    if (error instanceof InvalidInput) return err(error);
    throw error;
  }
}
