// The classifier gives an operation's next step, and a run that waits has none. A deploy has to know about the steps
// after that too. These are all that stored state commits a lane to; what a model will ask for later is open.
import type { AssistantMessage, JsonObject, ModelIdentity } from "@keelson/session";
import { modelName } from "./models.ts";
import type { LaneState } from "./state/lane-state.ts";
import type { Operation, OperationState } from "./state/operation.ts";
import type { Limits } from "./state/settings.ts";
import { isOpenCall, nextBatchSteps, type OpenToolCall } from "./state/tool-batch.ts";

/** Something that the application's code must have, for a lane's unfinished work to go on as it was meant to. */
export type Need =
  | {
      /** The subagent whose options the lane follows. */
      readonly kind: "subagent";
      readonly name: string;
      /** While a call waits for its run: whether that run was begun with an `output` schema. */
      readonly typed?: boolean;
    }
  | {
      readonly kind: "model";
      /** Absent if it is whichever model the agent has by then. */
      readonly model?: ModelIdentity;
      /** A response is to be fetched from it, which takes a port that can poll. */
      readonly polled?: boolean;
      /** Those with the lowest cap on cost that binds the lane. A cap needs the model to have a price. */
      readonly limits?: Limits;
    }
  | {
      /** Any fallback, since this model has failed the request that is under way. */
      readonly kind: "fallback";
      readonly model: ModelIdentity;
      readonly limits?: Limits;
    }
  | {
      /** A tool that the lane has pinned among its active ones. */
      readonly kind: "tool";
      readonly name: string;
    }
  | {
      /** The tool of a call that has no outcome yet. One that is `effect_pending` needs it to be `safe` too. */
      readonly kind: "call";
      readonly name: string;
      readonly invocationId: string;
      readonly status: OpenToolCall["status"];
      /** What its schema must accept. Absent if they will not be parsed again. */
      readonly args?: JsonObject;
      /** Stands for what the schema must make of them, if that was approved or has begun to run. */
      readonly signature?: string;
      /** They bind the model of a subagent that the call starts. */
      readonly limits?: Limits;
    };

/** A lane's state, with all else that decides what it needs. */
export interface UnfinishedLane extends LaneState {
  /** The response whose calls its operation is at, in the state `tools`. */
  readonly response?: AssistantMessage;
  /** For a subagent: the limits of the runs that it works for, and of the budget that it spends from. */
  readonly inherited?: readonly Limits[];
}

/** All that a lane's open operation, its queued messages and its timers still need. A subagent's needs are its own lane's. */
export function laneNeeds(lane: UnfinishedLane, now: number): Need[] {
  const { pins, inbox, timers = [], background = [], budgets = {}, inherited = [], response } = lane;
  const operation = lane.operation?.state.control.status === "running" ? lane.operation : undefined;
  const hasRunToCome =
    timers.length + background.length > 0 ||
    inbox.some(({ kind }) => kind === "steer" || kind === "followUp");
  const isRun = operation?.meta.kind === "run";
  // A lane's budgets bind the runs that its subagents' reports will begin.
  const woken = Object.values(budgets).map(({ limits }) => limits);
  const limits = lowestCap([operation?.meta.settings.limits, ...inherited, ...woken]);
  const needs = operation ? stepNeeds(operation, now, response, limits) : [];
  if (isRun || hasRunToCome || operation?.state.at === "summary.deciding")
    needs.push({ kind: "model", model: pins.model, limits });
  if (isRun || hasRunToCome)
    for (const name of pins.activeToolNames ?? []) needs.push({ kind: "tool", name });
  if (pins.profile === undefined || needs.length === 0) return needs;
  const typed = operation?.meta.parent && operation.meta.outputSchema !== undefined;
  return [{ kind: "subagent", name: pins.profile, typed }, ...needs];
}

function lowestCap(all: readonly (Limits | undefined)[]): Limits | undefined {
  const cap = (limits: Limits | undefined) => limits?.maxCostUsd ?? Number.POSITIVE_INFINITY;
  return all.reduce((lowest, limits) => (cap(limits) < cap(lowest) ? limits : lowest));
}

/** What the operation has captured, and so keeps whatever the agent is changed to. */
function stepNeeds(
  { state }: Operation,
  now: number,
  response: AssistantMessage | undefined,
  limits: Limits | undefined,
): Need[] {
  const { model } = state.capture;
  switch (state.at) {
    case "starting":
    case "checkpoint":
    case "summary.deciding":
    case "navigation.ready_to_commit":
      return [];
    case "assistant.ready":
    case "assistant.effect_pending":
    case "assistant.retry_wait":
    case "summary.ready":
    case "summary.effect_pending":
    case "summary.retry_wait": {
      const hasFailed = state.turn.tried?.some(({ name, passed }) => passed && name === modelName(model));
      return [{ kind: "model", model }, ...(hasFailed ? [{ kind: "fallback", model, limits } as const] : [])];
    }
    case "deferred.suspended":
    case "deferred.effect_pending": {
      const { provider, modelId } = state.handle;
      return [
        { kind: "model", model },
        { kind: "model", model: { provider, modelId }, polled: true },
      ];
    }
    case "tools":
      return state.batch.calls
        .filter(isOpenCall)
        .filter((call) => mayYetRun(state, call, now))
        .map((call) => ({
          kind: "call",
          name: call.toolName,
          invocationId: call.invocationId,
          status: call.status,
          limits,
          ...argumentsToParse(call, response),
        }));
  }
}

/** Whatever the calls before it do, and whatever answer it waits for. */
function mayYetRun({ batch, capture }: OperationState<"tools">, call: OpenToolCall, now: number): boolean {
  return nextBatchSteps({ ...batch, calls: [call] }, capture.activeToolNames, now).refuse.length === 0;
}

function argumentsToParse(call: OpenToolCall, response: AssistantMessage | undefined) {
  switch (call.status) {
    case "planned": {
      const block = response?.content[call.contentIndex];
      return block?.type === "toolCall" ? { args: block.arguments } : {};
    }
    case "awaiting_approval":
      // No schema may have seen an approver's edit yet. An empty signature says that the schema changed nothing.
      return { args: call.args, signature: call.unedited ? undefined : (call.signature ?? "") };
    case "effect_pending":
      return { args: call.args, signature: call.signature ?? undefined };
    case "awaiting_result":
      return {};
  }
}
