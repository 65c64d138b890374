import type { HookHandler, HookMap, HookName } from "../hooks.ts";
import type { Drive } from "./drive.ts";
import { Interrupted } from "./effects.ts";

/** A throw in these stops what they guard. In any other, the handler is skipped. */
const FAIL_CLOSED: readonly HookName[] = ["before_drive", "before_tool"];

/** These finish an effect that has happened, so an abort does not skip them. */
const AFTER_EFFECT: readonly HookName[] = ["after_response", "after_tool"];

/**
 * Runs a hook's handlers in order, off the mutation line.
 * @param fold Takes in a handler's answer. It returns the event for the next handler, or undefined to ask no more.
 *   If it throws, the answer was not valid, which counts as a throw of the handler.
 * @returns The event as the last handler left it.
 */
export async function runHook<Name extends HookName>(
  drive: Drive,
  name: Name,
  first: HookMap[Name]["event"],
  fold: (
    event: HookMap[Name]["event"],
    answer: HookMap[Name]["result"],
  ) => HookMap[Name]["event"] | undefined,
): Promise<HookMap[Name]["event"]> {
  const { hub, effects } = drive;
  const handlers: readonly { readonly call: HookHandler<Name> }[] = hub.hooks.handlers[name];
  let event = first;
  if (handlers.length > 0) await drive.park({ kind: "hook", name });
  for (const { call } of handlers) {
    if (drive.gateClosed && !AFTER_EFFECT.includes(name)) throw new Interrupted();
    try {
      const answer = await effects.guard(() =>
        call(Object.freeze({ ...event, ...drive.run, signal: effects.signal }), drive.context),
      );
      const next = answer ? fold(event, answer) : event;
      if (!next) break;
      event = next;
    } catch (error) {
      if (error instanceof Interrupted) {
        if (AFTER_EFFECT.includes(name)) break;
        throw error;
      }
      await hub.bus.reportFailure(name, error, drive.run, drive.context);
      if (FAIL_CLOSED.includes(name)) throw error;
    }
  }
  return event;
}
