// Gives each call of a replay what it needs: a decision, and a result from the recording or from a tool that may run.
//
// Why no effect comes unasked: a tool runs only in `execute`, only if it was named, and only once its call has been found
// to be handled as the recording has it. So a recorded approval covers only the arguments that it was given for, and a
// call that was denied, blocked or never started does not run now.
import {
  effectiveArguments,
  type FinalArguments,
  type Question,
  type ToolCallState,
} from "@keelson/core/internal";
import {
  type Context,
  type Entry,
  InvalidInput,
  type JsonValue,
  type ToolResultMessage,
  unwrap,
} from "@keelson/session";
import type { AgentLane } from "../../api/lane.ts";
import type { LiveLane } from "../../commit/live-lane.ts";
import type { Agent, RegisteredTool } from "../../config/agents.ts";
import type { Tool, ToolInvocation, ToolResult } from "../../tool.ts";
import { argumentsOf, compareCall, compareParsed, compareRefusal, compareResult } from "./compare.ts";
import { chooseTools, fullName, type RealOutcome, runRealTool } from "./real-tool.ts";
import type { RecordedCall } from "./recording.ts";
import type { PlayedCall, Referee } from "./referee.ts";
import type { ReplayDifference } from "./report.ts";

/** What the calls of a replay share with those of its subagents. */
export interface CallSettings {
  readonly runTools: readonly string[];
  readonly signals: Readonly<Record<string, JsonValue | undefined>>;
  /** These take the report's `ran` and `unchecked`. */
  readonly ran: Set<string>;
  readonly unchecked: Set<string>;
  /** Replays the run that a subagent's call started, and gives its first difference. */
  replayChild(runId: string): Promise<ReplayDifference | undefined>;
}

const STOPPED: ToolResult = { content: "The replay stopped at this call.", isError: true };

/** The calls of one replay. */
export class Calls {
  /** What a subagent's replay has thrown. Thrown on, it would only become its call's result. */
  failure: { readonly error: unknown } | undefined;
  readonly #referee: Referee;
  readonly #lane: LiveLane;
  readonly #settings: CallSettings;
  readonly #named: ReadonlySet<string>;
  /** The invocation ids that real tools were given. */
  readonly #handedOut = new Set<string>();
  /** By invocation id: the calls whose tool has given their result, and those that were denied here. */
  readonly #ran = new Set<string>();
  readonly #denied = new Set<string>();
  readonly #edited = new WeakSet<PlayedCall>();

  constructor(referee: Referee, lane: LiveLane, settings: CallSettings) {
    this.#referee = referee;
    this.#lane = lane;
    this.#settings = settings;
    this.#named = chooseTools(settings.runTools, lane.shared.config.agents);
  }

  hasRun(invocationId: string): boolean {
    return this.#ran.has(invocationId);
  }

  /** Takes the place of a tool's `execute`. */
  async execute(tool: Tool, args: unknown, call: ToolInvocation): Promise<unknown> {
    if (call.lane !== this.#lane.name) throw new InvalidInput("A replay has no results for another lane.");
    const name = fullName(this.#lane.state.pins.profile, tool.name);
    // A tool that runs has called one that it got from the harness, as a wrapper does.
    if (this.#handedOut.has(call.invocationId)) {
      if (this.#named.has(name)) return tool.execute(args, call);
      throw new InvalidInput(`Tool ${name} was not named, so a replay does not run it.`);
    }
    const played = await this.#admit(call.invocationId);
    if (!played) return STOPPED;
    const { recorded, number } = played;
    if (tool.profile) {
      if (recorded) await this.#replayChild(played, recorded.result.id);
    } else if (this.#named.has(name) && !this.#referee.stopsBefore(number)) {
      const outcome = await this.#run(tool, args, call, recorded);
      if ("returned" in outcome) return outcome.returned;
      this.#ran.delete(call.invocationId);
      this.#settings.unchecked.add(`The result of ${name}, because ${outcome.stuck}.`);
    }
    return this.#recordedResult(played);
  }

  /** Gives an external call its result, or a call that waits for approval its decision, as they were recorded. */
  async answer(lane: AgentLane, { kind, invocationId }: Question, context: Context): Promise<void> {
    if (kind === "external") {
      const played = await this.#admit(invocationId);
      unwrap(await lane.resolve(invocationId, played ? this.#recordedResult(played) : STOPPED, {}, context));
      return;
    }
    if (await this.#repeatEdit(lane, invocationId, context)) return;
    const played = await this.#admit(invocationId);
    const { decision, by, reason } = played?.recorded?.result.approval ?? {};
    if (decision === "approved") {
      unwrap(await lane.approve(invocationId, { by, reason }, context));
      return;
    }
    if (played && !played.recorded) this.#stopUnrecorded(played);
    this.#denied.add(invocationId);
    const why = decision === "expired" ? "Nobody approved the call in time." : reason;
    unwrap(await lane.deny(invocationId, { by, reason: why }, context));
  }

  /** Judges a call's result, once that is in the history. */
  settle(played: PlayedCall, { id, startedAt }: Entry<"message">, result: ToolResultMessage): void {
    const { recorded, block } = played;
    if (!recorded || this.#denied.has(id)) return;
    if (this.#ran.has(id)) this.#referee.judge(played, compareResult(recorded.result.message, result));
    if (startedAt !== undefined) return;
    const isOffered = this.#lane.configuration.activeToolNames.includes(block.name);
    this.#referee.judge(played, compareRefusal(recorded, result, isOffered));
  }

  #run(
    tool: Tool,
    args: unknown,
    call: ToolInvocation,
    recorded?: RecordedCall,
  ): RealOutcome | Promise<RealOutcome> {
    if (recorded?.cutShort) return { stuck: "the run's call of it was cut short" };
    // The same idempotency key as before, so that a service which has seen the call does not act on it again.
    const invocationId = recorded?.result.id ?? call.invocationId;
    this.#handedOut.add(invocationId);
    this.#ran.add(call.invocationId);
    this.#settings.ran.add(fullName(this.#lane.state.pins.profile, tool.name));
    return runRealTool(tool, args, { ...call, invocationId }, this.#settings.signals);
  }

  /** The call with this id, unless it is not handled as it was. The replay then stops there. */
  async #admit(invocationId: string): Promise<PlayedCall | undefined> {
    const { played, call } = this.#find(invocationId);
    if (!played.recorded) return played;
    const now = {
      args: call.rewritten ? effectiveArguments(call) : played.block.arguments,
      asks: call.status === "awaiting_approval",
      isApproved: call.approval !== undefined,
      isExternal: call.status === "awaiting_result",
    };
    const { schema } = (this.#lane.agent as Agent).tools.get(call.toolName) as RegisteredTool;
    const finding =
      (await compareCall(played.recorded, now, schema)) ??
      (await compareParsed(played.recorded, call, schema));
    if (typeof finding === "string")
      this.#settings.unchecked.add(`The arguments of ${call.toolName}, because ${finding}.`);
    if (typeof finding !== "object") return played;
    this.#referee.judge(played, finding);
    this.#referee.stop(played.number);
    return undefined;
  }

  /** Makes an approver's edit again, once. What comes of it is judged when the call runs, or asks again. */
  async #repeatEdit(lane: AgentLane, invocationId: string, context: Context): Promise<boolean> {
    const { played } = this.#find(invocationId);
    const { approval, message } = played.recorded?.result ?? {};
    const args = approval?.args ?? message?.editedArgs;
    if (!played.recorded || !args || approval?.decision !== "approved" || this.#edited.has(played))
      return false;
    this.#edited.add(played);
    const decided = await lane.approve(invocationId, { by: approval.by, args }, context);
    if (decided.ok) return true;
    if (!(decided.error instanceof InvalidInput)) throw decided.error;
    const recorded = `ran with ${JSON.stringify(argumentsOf(played.recorded))}`;
    const sentence = "The call is refused now, as its approver edited it.";
    this.#referee.judge(played, { kind: "call", message: sentence, recorded, now: decided.error.message });
    return false;
  }

  async #replayChild(played: PlayedCall, runId: string): Promise<void> {
    const step = { turn: this.#referee.turns, call: played.number, toolName: played.block.name, runId };
    const difference = await this.#settings.replayChild(runId).catch((error: unknown) => {
      this.failure ??= { error };
      return undefined;
    });
    if (difference)
      this.#referee.judge(played, { ...difference, within: [step, ...(difference.within ?? [])] });
  }

  #recordedResult(played: PlayedCall): ToolResult {
    if (played.recorded) return toResult(played.recorded);
    this.#stopUnrecorded(played);
    return STOPPED;
  }

  #stopUnrecorded({ number, block }: PlayedCall): void {
    this.#referee.stop(number);
    this.#settings.unchecked.add(
      `What follows turn ${this.#referee.turns}, because the recording has no answer to its call of ${block.name}.`,
    );
  }

  #find(invocationId: string) {
    const { calls } = this.#lane.draft().at<"tools">().batch;
    const at = calls.findIndex((call) => call.invocationId === invocationId);
    const call = calls[at] as Extract<ToolCallState, FinalArguments>;
    return { call, played: this.#referee.batch[at] as PlayedCall };
  }
}

function toResult({ result, terminates }: RecordedCall): ToolResult {
  const { content, details, isError } = result.message;
  return { content, details, isError, terminate: terminates };
}
