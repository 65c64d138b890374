// A background subagent's call has long had its result, so no call is left to take its answer through `after_tool`.
// The subagent's own drive does that before it ends, in the call's name, and the checked report is stored with its end.
import {
  type BackgroundLink,
  type Draft,
  lastResponse,
  reportOf,
  type ToolOutcome,
  textOutcome,
} from "@keelson/core/internal";
import { errorMessage, type JsonValue } from "@keelson/session";
import { toToolOutcome } from "../input/tool-result.ts";
import type { Drive } from "./drive.ts";
import { Interrupted } from "./effects.ts";
import { effect, type Preparation } from "./step.ts";
import { checkResult } from "./tools/after-tool.ts";

/** What the call would have given if it had stayed for this answer. */
export function* checkReport(
  drive: Drive,
  draft: Draft,
  output: JsonValue | undefined,
): Preparation<ToolOutcome> {
  const { lane, runId, toolCallId, toolName, args } = draft.operation.meta.background as BackgroundLink;
  const result = yield* unchecked(drive, draft, output);
  const { shared, context, effects, gateClosed, operationId: invocationId } = drive;
  const caller = {
    shared,
    context,
    effects,
    gateClosed,
    park: drive.park.bind(drive),
    run: { ...drive.run, lane, runId },
  };
  return yield* effect(() => checkResult(caller, { invocationId, toolCallId, toolName, args }, result));
}

function* unchecked(
  { lane, effects }: Drive,
  draft: Draft,
  json: JsonValue | undefined,
): Preparation<ToolOutcome> {
  try {
    const schema = json === undefined ? undefined : lane.agent?.output;
    const parsed = schema && (yield* effects.read(schema, json as JsonValue)).parsed;
    const output = parsed?.ok ? parsed.value : json;
    const report = reportOf(
      { kind: "completed", finalMessage: lastResponse(draft), output },
      draft.transcript(),
    );
    return toToolOutcome({ ...report, details: { lane: lane.name } });
  } catch (error) {
    if (error instanceof Interrupted) throw error;
    return textOutcome(errorMessage(error), true);
  }
}
