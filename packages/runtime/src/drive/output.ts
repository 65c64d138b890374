import { hasEnded, type Outcome } from "@keelson/core";
import {
  type AssistantMessage,
  err,
  errorMessage,
  type JsonObject,
  type JsonValue,
  messageText,
  ok,
  type Result,
} from "@keelson/session";
import { answerJson } from "../input/answer-json.ts";
import { type CompiledSchema, compileSchema } from "../input/schema.ts";
import type { Drive } from "./drive.ts";
import { Interrupted } from "./effects.ts";
import type { Preparation } from "./step.ts";

/** What a run with an output schema adds to its system prompt. */
export function outputInstruction(schema: JsonObject): string {
  const lead =
    "When you are done, answer with one JSON value and nothing else. It must match this JSON Schema:";
  return `${lead}\n${JSON.stringify(schema)}`;
}

/** The answer as JSON, or what is wrong with it. A run with no schema has no output, and nothing wrong. */
export function* checkOutput(
  drive: Drive,
  answer: AssistantMessage | undefined,
): Preparation<Result<JsonValue | undefined, string>> {
  const { outputSchema, background } = drive.operation.meta;
  if (!outputSchema) return ok(undefined);
  // A number that was cut short still parses.
  if (answer?.stopReason === "length") return err("The output limit cut it short.");
  try {
    const output = answerJson(answer ? messageText(answer) : "");
    const { output: own, agent } = drive.lane;
    // No call stays with a background subagent to bring its whole schema again after a restart.
    const whole = own?.operationId === drive.operationId ? own.schema : background && agent?.output;
    const schema = whole ?? compileSchema(outputSchema, "The output schema");
    const { json, parsed } = yield* drive.effects.read(schema, output);
    return parsed.ok ? ok(json) : parsed;
  } catch (error) {
    if (error instanceof Interrupted) throw error;
    return err(errorMessage(error));
  }
}

/** The stored output is the model's JSON. The caller gets it as its own schema parses it, defaults and all. */
export async function typedOutcome(outcome: Outcome, schema: CompiledSchema): Promise<Outcome<unknown>> {
  if (!hasEnded(outcome) || outcome.kind !== "completed") return outcome;
  const { output, ...rest } = outcome;
  const parsed = await schema.parse(output);
  if (parsed.ok) return Object.freeze({ ...rest, output: parsed.value });
  const message = `The stored answer does not match this output schema. ${parsed.error}`;
  return Object.freeze({ ...rest, kind: "failed", error: { code: "invalid_output", message } } as const);
}
