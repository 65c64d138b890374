// What a tool is called with. The intent is checked, and not the start, since subagents and external tools have none.
import { isDeepStrictEqual } from "node:util";
import { type JsonObject, messageText } from "@keelson/session";
import type { Change } from "../session/records.ts";
import type { Run } from "../session/run.ts";
import type { Process } from "../world/process.ts";
import { checkTakesEffect, leaveOf } from "./guards.ts";

export function checkIntent(run: Run, owner: Process, { name, before, after }: Change) {
  const { world, witness, disk } = run;
  if (name === "op.meta" && after && !before && (after.parent ?? after.background)) {
    const prompt = disk.records.messages.get(after.promptEntryIds?.[0] ?? "");
    const task = disk.records.call(after.id);
    const holds = prompt && task && "args" in task && messageText(prompt) === task.args.task;
    world.check("a subagent is given its task", holds, after.id);
  }
  if (name !== "op.call" || before?.status === after?.status) return;
  if (after?.status !== "effect_pending" && after?.status !== "awaiting_result") return;

  const { invocationId, toolName, args } = after;
  const made = witness.calls.get(args.serial);
  // The simulated approver adds `edit`, and the hook `more`.
  const { edit: _edit, more, ...rest } = args as JsonObject;
  const isAsMade = made?.name === toolName && isDeepStrictEqual(rest, made.arguments);
  world.check("a tool gets the arguments of its call", isAsMade, () => `${toolName} ${JSON.stringify(args)}`);
  world.check("a call that was cut short never runs", !args.forbidden, invocationId);

  const leave = leaveOf(run, owner, "before_tool", invocationId);
  if (!leave) return;
  // After an approval the hook is asked again, and may block but not rewrite.
  const calls = witness.hookCalls("before_tool", invocationId);
  const deciders = before?.status === "awaiting_approval" ? calls.filter((call) => call !== leave) : [leave];
  const isRewritten = deciders.some(
    ({ state, answer }) => state === "returned" && answer?.args?.more === more,
  );
  checkTakesEffect(run, leave, leave.answer?.block === undefined && isRewritten);
}
