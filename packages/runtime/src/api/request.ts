import {
  checkPlace,
  type Limits,
  type OperationKind,
  type ParentCall,
  type RunPlan,
} from "@keelson/core/internal";
import {
  type Attribution,
  checkActor,
  checkAttribution,
  checkFlags,
  checkName,
  checkOptions,
  type ImageContent,
  InvalidInput,
  isBlank,
  type MessageInput,
  optionalText,
  toMessage,
  toOwnMessage,
} from "@keelson/session";
import type { LiveLane } from "../commit/live-lane.ts";
import type { Config } from "../config/config.ts";
import { atLeast, overrideLimits } from "../config/policies.ts";
import { UnknownSkill, UnknownTemplate } from "../errors.ts";
import { fingerprint } from "../input/fingerprint.ts";
import { compileSchema, type Schema } from "../input/schema.ts";
import { formatSkillInvocation, formatTemplate } from "../resources/resources.ts";

/** A thousand years. */
const NEVER_MS = 1000 * 365 * 86_400_000;

/** What every operation can be given. */
export interface OperationOptions {
  /** Session-wide. The same request under the same id starts once, however often it is made. */
  readonly operationId?: string;
}

/** What every run can be given. */
export interface RunOptions extends OperationOptions, Attribution {
  /** Moves the tip to this entry (or with null, to the root) in the accepting commit. */
  readonly at?: string | null;
  /** Laid over the limits of the harness, or of the lane's profile. */
  readonly limits?: Partial<Limits>;
  /** A schema that the answer must match. The outcome's `output` then holds it. */
  readonly output?: Schema;
  /** The run fails with `limit_reached` if it is still open after this long. Waits and restarts count. */
  readonly timeoutMs?: number;
  /** The running tool call that this run works for: its abort reaches the run, and its limits count the spend. */
  readonly parent?: ParentCall;
}

/** A prompt with its options. */
export interface PromptRequest extends RunOptions {
  readonly prompt: MessageInput | readonly MessageInput[];
  /** Goes with a prompt that is text. */
  readonly images?: readonly ImageContent[];
}

/** The options of `compact`. */
export interface CompactOptions extends OperationOptions {
  /** Added to the request for the summary. */
  readonly customInstructions?: string;
}

/** The options of `navigateTree`. */
export interface NavigateOptions extends CompactOptions {
  /** Puts a summary of the branch that is left under the target. */
  readonly summarize?: boolean;
  /** Labels the summary if there is one, else the target. */
  readonly label?: string;
}

/** Anything that `accept` takes. */
export type OperationRequest =
  | ({ readonly kind: "prompt" } & PromptRequest)
  | ({ readonly kind: "skill"; readonly name: string; readonly instructions?: string } & RunOptions)
  | ({ readonly kind: "template"; readonly name: string; readonly args?: readonly string[] } & RunOptions)
  | ({
      readonly kind: "continue";
      readonly ifActor?: string | null;
      readonly ifTip?: string | null;
    } & RunOptions)
  | ({ readonly kind: "compaction" } & CompactOptions)
  | ({ readonly kind: "navigation"; readonly targetId: string | null } & NavigateOptions);

/** A request, checked as far as it can be without the lane's state. */
export type CheckedRequest = { readonly operationId?: string; readonly fingerprint: string } & (
  | ({
      readonly kind: "run";
      readonly at?: string | null;
      readonly continues: boolean;
      readonly ifActor?: string | null;
      readonly ifTip?: string | null;
      readonly limits: Limits;
      /** Not thrown yet, since a repeat of an accepted request needs its skill or template no longer. */
      readonly unknown?: UnknownSkill | UnknownTemplate;
    } & RunPlan)
  | ({ readonly kind: Extract<OperationKind, "compaction"> } & CompactOptions)
  | ({ readonly kind: "navigation"; readonly targetId: string | null } & NavigateOptions)
);

/** @throws InvalidInput */
export function checkRequest(request: OperationRequest, lane: LiveLane): CheckedRequest {
  const { config, clock } = lane.shared;
  checkFields(request);
  const { operationId } = request;
  if (operationId !== undefined) checkName(operationId, "operationId");
  if (request.kind === "compaction") {
    const customInstructions = optionalText(request.customInstructions, "customInstructions");
    const checked = { kind: request.kind, customInstructions };
    return { ...checked, operationId, fingerprint: requestFingerprint(operationId, checked) };
  }
  if (request.kind === "navigation") {
    const checked = {
      kind: request.kind,
      targetId: request.targetId === null ? null : checkName(request.targetId, "The target, unless null,"),
      summarize: checkFlags(request, "summarize").summarize === true,
      label: optionalText(request.label, "label"),
      customInstructions: optionalText(request.customInstructions, "customInstructions"),
    };
    return { ...checked, operationId, fingerprint: requestFingerprint(operationId, checked) };
  }

  const { kind, at, output, parent } = request;
  checkPlace(at, "at");
  const { actor, metadata } = checkAttribution(request);
  const ifActor = kind === "continue" ? request.ifActor : undefined;
  const prompt = promptOf(request, config, clock.now());
  const messages = prompt instanceof Error ? [] : prompt.filter((message) => !isBlank(message));
  // A retry after a deploy can bring new timestamps, limits and skill text, and is still the same request.
  const asked =
    kind === "skill" || kind === "template"
      ? [request.name, kind === "skill" ? request.instructions : (request.args ?? [])]
      : messages.map((message) => ({ ...message, timestamp: 0 }));
  return {
    kind: "run",
    operationId,
    fingerprint: requestFingerprint(operationId, { kind, asked, at, actor, typed: output !== undefined }),
    at,
    actor,
    metadata,
    ifActor: ifActor && checkActor(ifActor),
    ifTip: kind === "continue" ? checkPlace(request.ifTip, "ifTip") : undefined,
    continues: kind === "continue",
    unknown: prompt instanceof Error ? prompt : undefined,
    messages,
    limits: overrideLimits(lane.settings.operation.limits, request.limits),
    timeoutMs: checkTimeout(request.timeoutMs),
    outputSchema: output && compileSchema(output, "The output schema").json,
    parent: parent && { lane: parent.lane, invocationId: parent.invocationId },
  };
}

/** A run's timeout, unless it is so long that no clock reaches its end. */
export function checkTimeout(timeoutMs: number | undefined): number | undefined {
  if (timeoutMs === undefined || atLeast("timeoutMs", timeoutMs, 1) > NEVER_MS) return undefined;
  return Math.ceil(timeoutMs);
}

function checkFields(request: OperationRequest): object {
  const run = [
    "kind",
    "operationId",
    "at",
    "limits",
    "timeoutMs",
    "output",
    "parent",
    "actor",
    "metadata",
  ] as const;
  const summary = ["kind", "operationId", "customInstructions"] as const;
  switch (request?.kind) {
    case "prompt":
      return checkOptions(request, "a prompt", ["prompt", "images", ...run]);
    case "skill":
      return checkOptions(request, "a skill", ["name", "instructions", ...run]);
    case "template":
      return checkOptions(request, "a template", ["name", "args", ...run]);
    case "continue":
      return checkOptions(request, "continue", ["ifActor", "ifTip", ...run]);
    case "compaction":
      return checkOptions(request, "a compaction", summary);
    case "navigation":
      return checkOptions(request, "a navigation", ["targetId", "summarize", "label", ...summary]);
    default:
      throw new InvalidInput(
        "A request or its options must be an object, whose kind is prompt, skill, template, continue, compaction or navigation.",
      );
  }
}

function promptOf(
  request: Exclude<OperationRequest, { kind: "compaction" | "navigation" }>,
  config: Config,
  now: number,
) {
  switch (request.kind) {
    case "prompt": {
      const { prompt, images = [] } = request;
      if (!Array.isArray(images))
        throw new InvalidInput(
          "What follows the text must be an array of images, then a context. For options, write prompt({ prompt, operationId }).",
        );
      if (images.length === 0) return [prompt].flat().map((input) => toOwnMessage(input, now));
      if (typeof prompt !== "string")
        throw new InvalidInput("images go with text. Put them in the message instead.");
      const text = prompt.trim() === "" ? [] : [{ type: "text", text: prompt } as const];
      return [toMessage({ role: "user", content: [...text, ...images] }, now)];
    }
    case "skill": {
      const skill = config.resources.skills?.find(({ name }) => name === request.name);
      if (!skill) return new UnknownSkill(request.name);
      return [
        toMessage(
          formatSkillInvocation(skill, optionalText(request.instructions, "A skill's instructions")),
          now,
        ),
      ];
    }
    case "template": {
      const template = config.resources.promptTemplates?.find(({ name }) => name === request.name);
      if (!template) return new UnknownTemplate(request.name);
      const { args = [] } = request;
      if (!Array.isArray(args) || args.some((arg) => typeof arg !== "string"))
        throw new InvalidInput("A template's arguments must be an array of strings.");
      return [toMessage(formatTemplate(template, args), now)];
    }
    case "continue":
      return [];
  }
}

/** Only an id that the caller chose can come again. */
function requestFingerprint(operationId: string | undefined, request: object): string {
  return operationId === undefined ? "" : fingerprint(request);
}
