// Every hook is a guard: a handler that throws, answers wrongly or is abandoned stops what its hook guards, because
// going on without it would send, store or run something that it might have changed or refused.
import { type Ending, failure } from "@keelson/core/internal";
import { InvalidInput } from "@keelson/session";
import { HookFailed } from "../errors.ts";
import { ANSWER_FIELDS, type HookHandler, type HookMap, type HookName } from "../hooks.ts";
import type { Drive } from "./drive.ts";
import { type Effects, Interrupted } from "./effects.ts";
import { effect, type Preparation } from "./step.ts";

/** What running a hook takes. It is nearly always a drive. */
export type HookCaller = Pick<Drive, "shared" | "run" | "context" | "gateClosed" | "park"> & {
  readonly effects: Pick<Effects, "signal" | "call">;
};

/** These finish an effect that has happened, so an abort does not skip them. */
const AFTER_EFFECT: readonly HookName[] = ["after_response", "after_tool"];

/** A redactor that forgets its `return` leaves one of these undefined, which must not mean "keep it as it is". */
const REPLACEMENTS: Partial<Record<HookName, string>> = {
  transform_context: "messages",
  before_payload: "payload",
  after_response: "message",
  after_tool: "content",
};

/**
 * Runs a hook's handlers in order, off the mutation line.
 * @param fold Takes in a handler's answer. It returns the event for the next handler, or undefined to ask no more.
 *   If it throws, the answer was not valid.
 * @returns The event as the last handler left it.
 * @throws HookFailed, or Interrupted if an abort came before the effect that the hook guards.
 */
export function* runHook<Name extends HookName>(
  drive: HookCaller,
  name: Name,
  first: HookMap[Name]["event"],
  fold: (
    event: HookMap[Name]["event"],
    answer: HookMap[Name]["result"],
  ) => HookMap[Name]["event"] | undefined,
): Preparation<HookMap[Name]["event"]> {
  const { shared, effects } = drive;
  const handlers: readonly { readonly call: HookHandler<Name> }[] = shared.hooks.handlers[name];
  let event = first;
  if (handlers.length > 0 && shared.config.manual) yield* effect(() => drive.park({ kind: "hook", name }));
  for (const { call } of handlers) {
    if (drive.gateClosed && !AFTER_EFFECT.includes(name)) throw new Interrupted();
    try {
      const told = { ...event, ...drive.run, signal: effects.signal };
      const answer = yield* effects.call(() => call(Object.freeze(told), drive.context));
      if (answer === undefined || answer === null) continue;
      checkAnswer(name, answer, told);
      const next = fold(event, answer);
      if (!next) break;
      event = next;
    } catch (error) {
      if (error instanceof Interrupted && !AFTER_EFFECT.includes(name)) throw error;
      const cause =
        error instanceof Interrupted ? "It had not returned when the abort's grace ended." : error;
      yield* effect(async () => shared.bus.reportFailure(name, cause, drive.run, drive.context));
      throw new HookFailed(name, cause);
    }
  }
  return event;
}

/** How an operation ends for a hook. The error of `after_response` can quote the response, so it is not stored. */
export function hookFailure({ hook, message }: HookFailed): Ending {
  const problem =
    hook === "after_response"
      ? "The after_response hook failed, so the response was withheld. The handler_error event has the cause"
      : message.replace(/\.$/, "");
  return failure("hook_failed", `${problem}. Mend the hook, then call continue().`);
}

/** An answer that was ignored could be a refusal or a redaction. It may repeat its event, as a spread does. */
function checkAnswer(name: HookName, answer: unknown, told: object): void {
  const fields: readonly PropertyKey[] = ANSWER_FIELDS[name];
  const expected = `Return nothing${fields.length > 0 ? `, or an object with ${fields.join(" or ")}` : ""}.`;
  if (Object.prototype.toString.call(answer) !== "[object Object]")
    throw new InvalidInput(`Its answer is not a plain object. ${expected}`);
  for (const [field, value] of Object.entries(answer as object)) {
    if (value === undefined && field === REPLACEMENTS[name])
      throw new InvalidInput(`Its answer's ${field} is undefined. Give it a value, or leave the field out.`);
    if (!fields.includes(field) && value !== undefined && value !== Reflect.get(told, field))
      throw new InvalidInput(`Its answer has the field ${JSON.stringify(field)}. ${expected}`);
  }
}
