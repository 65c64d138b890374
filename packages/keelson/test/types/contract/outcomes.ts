import type * as Keelson from "keelson";
import {
  type ActionInfo,
  AgentHarness,
  type Closed,
  type Context,
  type ImageContent,
  type LaneInfo,
  type MissingIdentityInfo,
  type NothingToResume,
  type OpenOperation,
  type Outcome,
  type Result,
  type ResumeOutcome,
  type ResumeResult,
  type SettledResumeOutcome,
  unwrap,
} from "keelson";
import { exactly } from "./assert.ts";

declare const harness: AgentHarness;
declare const context: Context;
declare const unknownOperation: Keelson.OperationSnapshot;
declare const images: ImageContent[];

// @ts-expect-error An open operation has a status, not a reason for being suspended.
export type Absent = Keelson.SuspendedOperation;

declare const open: OpenOperation;
exactly<"resumable" | "blocked" | "waiting" | "aborting">()(open.status);
if (open.status === "blocked") exactly<MissingIdentityInfo>()(open.missing);
else exactly<undefined>()(open.missing);

declare const current: NonNullable<LaneInfo["operation"]>;
exactly<"running" | "resumable" | "blocked" | "waiting" | "aborting">()(current.status);
if (current.status === "blocked") exactly<MissingIdentityInfo>()(current.missing);
else exactly<undefined>()(current.missing);

// Every way to start or go on gives the same outcome, so that one loop handles them all.
for (const result of [
  await harness.prompt("Go"),
  await harness.skill("name"),
  await harness.promptFromTemplate("name"),
  await harness.compact(),
  await harness.navigateTree(null),
  await harness.resume(),
  await harness.executeAction(),
]) {
  if (result.ok) explain(result.value satisfies ResumeOutcome);
}

// Each way to start says what it started.
exactly<Keelson.RunResult>()(await harness.prompt("Go"));
exactly<Keelson.CompactionResult>()(await harness.compact());
exactly<Keelson.NavigationResult>()(await harness.navigateTree(null));
exactly<"run">()((unwrap(await harness.skill("name")) satisfies Keelson.RunOperationOutcome).operation);
exactly<"compaction">()(
  (unwrap(await harness.compact()) satisfies Keelson.CompactionOperationOutcome).operation,
);
exactly<"navigation">()(
  (unwrap(await harness.navigateTree(null)) satisfies Keelson.NavigationOperationOutcome).operation,
);

let run = unwrap(await harness.prompt("Go"));
run = unwrap(await harness.resume());
run = unwrap(await harness.executeAction());
run = unwrap(await harness.runToCompletion());
explain(run);

declare const resumed: ResumeOutcome;
if (resumed.operation === "run") resumed satisfies Keelson.RunOutcome & Keelson.RunOperationOutcome;
else if (resumed.operation === "compaction") resumed satisfies Keelson.CompactionOutcome;
else resumed satisfies Keelson.NavigationOutcome & Keelson.NavigationOperationOutcome;
if (resumed.kind === "action_required") resumed satisfies Keelson.ActionRequired;

const driven = unwrap(await harness.drive({ operationId: "id" }));
exactly<Keelson.DriveOutcome>()(driven);
explain(driven);
if (driven.kind === "action_required") exactly<string>()(driven.operationId);

exactly<Keelson.AgentHarnessConstructor>()(AgentHarness);
exactly<Keelson.CurrentOperationInfo>()({} as NonNullable<LaneInfo["operation"]>);
exactly<Keelson.SessionSnapshot>()((await harness.watchSession()).snapshot);
exactly<Keelson.LaneSnapshot>()((await harness.watch()).snapshot);
exactly<Keelson.OperationStatus>()(unknownOperation.status);
exactly<Keelson.IdentityRequirement>()({} as ReturnType<typeof Keelson.nextResumeIdentityRequirement>);
exactly<"retry" | "deferred" | "approval" | "child" | "sleep" | "signal" | "external" | "quota">()(
  (unknownOperation.waits[0] as Keelson.Wait).kind,
);

export function explain(outcome: Outcome): unknown {
  exactly<string>()(outcome.runId);
  exactly<"run" | "compaction" | "navigation">()(outcome.operation);
  switch (outcome.kind) {
    case "action_required":
      return exactly<ActionInfo>()(outcome.action);
    case "suspended":
      exactly<"deferred" | "missing_identities" | "retry" | "approval" | "waiting">()(outcome.reason);
      return outcome.reason === "missing_identities" && exactly<MissingIdentityInfo>()(outcome.missing);
    case "completed":
    case "declined":
    case "aborted":
    case "failed":
      return exactly<string | null>()(outcome.tipId);
    default:
      return outcome satisfies never;
  }
}

exactly<Result<ResumeOutcome, NothingToResume | Closed>>()(await harness.resume(context));
exactly<ResumeResult>()(await harness.executeAction(context));
exactly<Result<SettledResumeOutcome, NothingToResume | Closed>>()(await harness.runToCompletion(context));
exactly<ActionInfo | undefined>()(await harness.peekAction(context));
// @ts-expect-error It has released every action.
unwrap(await harness.runToCompletion()).kind === "action_required";

const refused = await harness.prompt("Go");
if (!refused.ok && refused.error.name === "LaneBusy") exactly<string>()(refused.error.operationId);
// @ts-expect-error A result must be checked before its value is read.
refused.value;

await harness.prompt("Go", images, context);
await harness.prompt("Go", undefined, context);
await harness.prompt({ role: "user", content: "Go" }, context);
await harness.prompt([{ role: "user", content: "Go" }, "More"], context);
await harness.prompt({ prompt: "Go", images }, context);
// @ts-expect-error A context is not a list of images.
await harness.prompt("Go", context);
// @ts-expect-error A context is not a message.
await harness.prompt(context);
// @ts-expect-error Images go with text.
await harness.prompt(["Go"], images);

// @ts-expect-error A host names the operation that it means.
await harness.drive({});
// @ts-expect-error A host names the operation that it means.
await harness.requestAbort();
