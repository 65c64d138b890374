// What a tool is called with. Most is checked at the intent, since the start of a subagent or an external tool is not seen.
import { isDeepStrictEqual } from "node:util";
import type { Tool, ToolInvocation } from "@keelson/runtime";
import { type JsonObject, messageText } from "@keelson/session";
import type { Change } from "../session/records.ts";
import type { Run } from "../session/run.ts";
import type { Process } from "../world/process.ts";
import { checkActsFor, isSameSender } from "./actors.ts";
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

export function checkToolStart(
  run: Run,
  owner: Process,
  tool: Omit<Tool, "execute">,
  args: JsonObject,
  call: ToolInvocation,
) {
  const { world, disk, promises } = run;
  const { invocationId } = call;
  const what = `${tool.name} ${invocationId}`;
  const stored = disk.records.call(invocationId);
  world.check("an effect follows its intent", stored?.status === "effect_pending", what);
  world.check(
    "a tool sees its run's actor",
    isSameSender(call, disk.records.get("op.meta", call.operationId)),
    what,
  );
  checkBatch(run, owner, call);
  checkActsFor(run, call.operationId, call, what);
  leaveOf(run, owner, "before_drive", call.operationId);
  const intended = stored && "args" in stored && stored.args;
  world.check("a tool gets the arguments of its call", isDeepStrictEqual(args, intended), what);
  world.check("an abort holds", !promises.aborted.has(call.operationId), what);
  if (tool.approval) {
    const decision = promises.decisions.get(invocationId) ?? "approved";
    world.check(
      "a gated tool runs only if approved",
      promises.approving.has(invocationId) && decision === "approved",
      what,
    );
    const approved = stored && "approval" in stored ? stored.approval?.args?.edit : undefined;
    const told = promises.edits.has(invocationId) ? promises.edits.get(invocationId) : approved;
    world.check("what is approved is what runs", args.edit === approved && args.edit === told, what);
    if (args.edit) world.count("endings", "an edited call runs");
  }
}

/** No more calls of a batch run at once than the settings allow. */
function checkBatch({ world, disk, settings, witness }: Run, owner: Process, call: ToolInvocation) {
  witness.begunBy.set(call.invocationId, owner);
  const calls = disk.records.callsOf(call.operationId);
  const open = calls.filter((each) => each.status === "effect_pending");
  const running = open.filter((each) => !each.suspended && witness.begunBy.get(each.invocationId) === owner);
  const hasSerial = !witness.hasLackedTools && calls.some(({ toolName }) => toolName === "serial");
  const isSequential = settings.toolExecution === "sequential" || hasSerial;
  const holds = isSequential ? open.length <= 1 : running.length <= (settings.limits?.maxParallelTools ?? 16);
  world.check("no more calls run at once than may", holds, call.operationId);
}
