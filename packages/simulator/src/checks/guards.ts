// A hook that throws, answers wrongly or has not returned stops what it guards, and what it returns takes effect. Each
// check here starts from the thing that is guarded, and asks for the call of the hook that let it through.
import type { ModelRequest } from "@keelson/core";
import type { StoredResult } from "@keelson/core/internal";
import type { HookName } from "@keelson/runtime";
import { messageText, type NewEntry, type Write } from "@keelson/session";
import { marksIn, wordsOf } from "../application/marks.ts";
import type { Run } from "../session/run.ts";
import type { Process } from "../world/process.ts";
import type { Asked, HookCall } from "./witness.ts";

/** The hooks whose failure ends the operation. */
const FATAL = [
  "before_run",
  "transform_context",
  "before_request",
  "before_payload",
  "after_response",
  "before_run_end",
] as const;

/** Where a result may be stored before `after_tool` has seen it. */
const MAY_HOLD_RAW = ["keelson.op.checkpoint", "keelson.op.external"];

/**
 * The call of a hook that has let something through, if the application has that hook: this process's latest.
 * @param isStored Whether an earlier process may have stored the hook's answer.
 */
export function leaveOf<Name extends HookName>(
  { world, witness }: Run,
  owner: Process,
  name: Name,
  id: string,
  { isStored = false, about = (_call: HookCall<Name>): boolean => true } = {},
): HookCall<Name> | undefined {
  if (!witness.hooks.has(name)) return undefined;
  const calls = witness.hookCalls(name, id).filter(about);
  const own = calls.findLast((call) => call.owner === owner);
  const leave = own ?? (isStored ? calls.findLast(({ state }) => state === "returned") : undefined);
  world.count("guards", name);
  const detail = `${name} of ${id} is ${leave?.state ?? "not called"}`;
  world.check("a hook that fails stops what it guards", leave?.state === "returned", detail);
  return own;
}

export function checkTakesEffect({ world }: Run, call: HookCall, holds: unknown) {
  const detail = () => `${call.name} of ${call.event.runId} gave ${JSON.stringify(call.answer)}`;
  world.check("what a hook returns takes effect", holds, detail);
}

export function checkRequestGuards(
  run: Run,
  owner: Process,
  runId: string,
  { model, purpose, isProbe }: Asked,
  { options, systemPrompt = "", messages = [] }: Pick<ModelRequest, "options"> & Partial<ModelRequest>,
) {
  const { world } = run;
  const failed = fatalFailure(run, owner, runId);
  world.check("a hook that fails stops what it guards", !failed, `${runId} goes on after ${failed?.name}`);
  leaveOf(run, owner, "before_drive", runId);
  const before = leaveOf(run, owner, "before_request", runId, {
    about: ({ event }) => event.purpose === purpose && event.model.modelId === model,
  });
  if (before) {
    checkTakesEffect(run, before, options.temperature === before.answer?.streamOptions?.temperature);
    world.check("before_request sees each request", !before.isUsed, runId);
    before.isUsed = true;
  }
  if (purpose === "poll") return;

  const transform = leaveOf(run, owner, "transform_context", runId, {
    about: ({ event }) => event.purpose === purpose,
  });
  if (purpose !== "turn") {
    const name = purpose === "compaction" ? "before_compaction" : "before_navigation";
    const decided = leaveOf(run, owner, name, runId, { isStored: true });
    if (decided) checkTakesEffect(run, decided, !decided.answer);
    return;
  }
  leaveOf(run, owner, "before_run", runId, { isStored: true });
  checkMessagesPlaced(run, owner, runId);
  const prompt = transform?.answer?.systemPrompt;
  // One plain form moves the system prompt into the first message.
  if (prompt && !isProbe)
    checkTakesEffect(
      run,
      transform,
      (systemPrompt || messages.map(wordsOf).join()).startsWith(prompt.trim()),
    );
}

function fatalFailure({ witness }: Run, owner: Process, runId: string) {
  return FATAL.filter((name) => witness.hooks.has(name))
    .flatMap((name): HookCall[] => witness.hookCalls(name, runId))
    .find((call) => call.owner === owner && call.state === "failed" && !call.isMoot);
}

function checkMessagesPlaced(run: Run, owner: Process, runId: string) {
  const { witness, disk } = run;
  for (const call of [
    ...witness.hookCalls("before_run", runId),
    ...witness.hookCalls("before_run_end", runId),
  ]) {
    const [added] = (call.owner === owner && call.answer?.messages) || [];
    if (added)
      checkTakesEffect(
        run,
        call,
        [...disk.records.messages.values()].map(messageText).includes(String(added)),
      );
  }
}

/** @param wasStopped An abort or a timeout came first, and decides the outcome. */
export function checkEndGuards(run: Run, owner: Process, result: StoredResult, wasStopped: boolean) {
  const { world, witness } = run;
  const { runId, kind, operation, error } = result;
  const failed = fatalFailure(run, owner, runId);
  const agrees = error?.code === "hook_failed" ? failed : !failed;
  const detail = `${runId} ends ${error?.code ?? kind}, and ${failed?.name ?? "no hook"} has failed`;
  if (!wasStopped) world.check("a run fails with hook_failed if a hook has failed", agrees, detail);
  if (kind === "declined" && operation === "compaction") {
    const isDeclined = witness.hookCalls("before_compaction", runId).some(({ answer }) => answer?.decline);
    world.check("an outcome agrees with what happened", isDeclined, `${runId} was not declined`);
  }
  if (kind !== "completed" || operation !== "run") return;
  checkMessagesPlaced(run, owner, runId);
  const last = leaveOf(run, owner, "before_run_end", runId);
  if (last) checkTakesEffect(run, last, !last.answer);
}

export function checkSummaryGuard(run: Run, owner: Process, entry: NewEntry) {
  if (entry.type !== "compaction" && entry.type !== "branch_summary") return;
  const name = entry.type === "compaction" ? "before_compaction" : "before_navigation";
  const decided = leaveOf(run, owner, name, run.witness.placedBy.get(entry.id) ?? "", { isStored: true });
  const { decline, summary = "" } = decided?.answer ?? {};
  if (decided) checkTakesEffect(run, decided, !decline && entry.summary.startsWith(summary));
}

/** No response and no result is stored before its hook has passed it, whole or in frames. */
export function checkNothingUnchecked({ world, witness }: Run, writes: readonly Write[]) {
  if (!witness.hooks.has("after_response") && !witness.hooks.has("after_tool")) return;
  const stored = writes.filter((write) => !("namespace" in write && MAY_HOLD_RAW.includes(write.namespace)));
  const raw =
    witness.unchecked.size > 0 && marksIn(JSON.stringify(stored)).find((mark) => witness.unchecked.has(mark));
  const streams =
    witness.hooks.has("after_response") &&
    writes.some((write) => "value" in write && write.namespace === "keelson.op.frames");
  world.check("nothing unchecked is stored", !raw && !streams, raw || "frames");
}
