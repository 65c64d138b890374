// Plays one recording. The drive is manual, so the player sees each step before it is taken: it puts what joined the
// history at the checkpoint where it did, and ends the run before a request that there is no sense in making.
import {
  type ActionInfo,
  hasEnded,
  isQuestion,
  type OperationResult,
  type Outcome,
  takeItems,
} from "@keelson/core/internal";
import {
  type AssistantMessage,
  type Context,
  type Entry,
  type EntryBody,
  InvalidInput,
  unwrap,
} from "@keelson/session";
import { acquireLane } from "../../api/attach.ts";
import type { AgentHarness } from "../../api/harness.ts";
import type { AgentLane } from "../../api/lane.ts";
import type { RunOptions } from "../../api/request.ts";
import { commit } from "../../commit/committer.ts";
import type { LiveLane, Shared } from "../../commit/live-lane.ts";
import type { AgentOptions } from "../../config/options.ts";
import { type CallSettings, Calls } from "./calls.ts";
import { isReminder, isResponse, type Recording } from "./recording.ts";
import { Referee } from "./referee.ts";
import { openStage, type Prompter } from "./stage.ts";

/** How a recording is to be played. */
export interface PlaySettings extends CallSettings, Pick<RunOptions, "output"> {
  readonly sessionId: string;
  readonly agent: AgentOptions;
  readonly live: boolean;
  readonly onOpen?: (harness: AgentHarness, sessionId: string) => unknown;
}

/** One replay of one run. */
export class Player {
  readonly referee: Referee;
  readonly #recording: Recording;
  readonly #settings: PlaySettings;
  readonly #context: Context;
  // These are set as the stage opens.
  #lane!: AgentLane;
  #liveLane!: LiveLane;
  #calls!: Calls;
  #output: RunOptions["output"];
  /** The newest entry that has been judged, and how many of the turn's results have. */
  #seenId: string | null;
  #results = 0;
  /** The response to the request that has just been let go. No other request gets one. */
  #response: AssistantMessage | undefined;
  #wasEnded = false;

  constructor(recording: Recording, settings: PlaySettings, context: Context) {
    this.referee = new Referee(recording, settings.live);
    this.#recording = recording;
    this.#settings = settings;
    this.#context = context;
    this.#seenId = recording.history.at(-1)?.id ?? null;
  }

  /** Gives the result of the replay's own run. */
  async play(): Promise<OperationResult> {
    const { sessionId, agent, live, onOpen } = this.#settings;
    const prompter: Prompter = {
      respond: live ? undefined : () => this.#takeResponse(),
      execute: (...args) => this.#calls.execute(...args),
      hasRun: (invocationId) => this.#calls.hasRun(invocationId),
    };
    const shared = await openStage(sessionId, this.#recording, agent, prompter, this.#context);
    const { harness } = shared;
    try {
      await onOpen?.(harness, sessionId);
      await this.#takeLane(shared);
      const result = await this.#run();
      this.referee.end(this.#wasEnded ? undefined : result, this.#output !== undefined);
      return result;
    } finally {
      await harness.close();
    }
  }

  async #takeLane(shared: Shared): Promise<void> {
    const { result, pins } = this.#recording;
    this.#lane = await shared.harness.lane(result.lane, {}, this.#context);
    this.#liveLane = await acquireLane(shared, result.lane, {}, this.#context);
    const { agent } = this.#liveLane;
    if (!agent)
      throw new InvalidInput(
        `This is a run of the subagent ${pins.profile}, which the agent lacks. Pass one that has it.`,
      );
    this.#calls = new Calls(this.referee, this.#liveLane, this.#settings);
    // What `onOpen` has pinned is today's code, and goes before what was stored.
    const active = this.#liveLane.state.pins.activeToolNames ? undefined : this.#pinnedTools();
    if (active)
      await this.#lane.setActiveTools(
        active.filter((name) => agent.tools.has(name)),
        this.#context,
      );

    const profiles = [...shared.config.agents.values()].map(
      ({ tools }) => tools.get(pins.profile ?? "")?.tool.profile,
    );
    this.#output = this.#settings.output ?? profiles.find(Boolean)?.output;
    const { output, terms, error } = result;
    const wasTyped = output !== undefined || terms?.outputSchema || error?.code === "invalid_output";
    if (this.#output || !wasTyped) return;
    if (this.#settings.live)
      throw new InvalidInput(
        "This run had an output schema, which is not stored. Pass it, so that the model is told of it.",
      );
    this.#settings.unchecked.add("The answer's form, because the run's output schema is not stored.");
  }

  /** The tools that the lane was pinned to. If that has changed since the run began, those that it used are among them. */
  #pinnedTools(): readonly string[] | undefined {
    const { pins, pinsAreNewer, turns } = this.#recording;
    if (!pins.activeToolNames || !pinsAreNewer) return pins.activeToolNames;
    this.#settings.unchecked.add(
      "Which tools were active, because the lane's have been set since the run began.",
    );
    const used = turns
      .flatMap(({ calls }) => calls)
      .filter(({ result }) => result.approval || result.startedAt !== undefined);
    return [...pins.activeToolNames, ...used.map(({ block }) => block.name)];
  }

  async #run(): Promise<OperationResult> {
    const { result, limits } = this.#recording;
    const { runId: operationId, actor, metadata } = result;
    const request = { operationId, actor, metadata, limits, output: this.#output };
    const context = this.#context;
    let outcome: Outcome = unwrap(await this.#lane.continue(request, context));
    for (;;) {
      if (this.#calls.failure) throw this.#calls.failure.error;
      await this.#judgeNewEntries();
      if (hasEnded(outcome)) return outcome;
      if (outcome.kind === "action_required") await this.#before(outcome.action);
      else await this.#answerWaits(outcome);
      // An abort lets every parked step go, so there may be none left to release.
      const next = this.#wasEnded
        ? this.#lane.drive({ operationId }, context)
        : this.#lane.executeAction(context);
      outcome = unwrap<Outcome>(await next);
    }
  }

  async #before(action: ActionInfo): Promise<void> {
    const { referee } = this;
    if (action.kind === "request") this.#response = referee.nextResponse;
    if (action.kind !== "transition") return;
    // A run's start goes on through its first checkpoint.
    if (action.at === "starting" || action.at === "checkpoint")
      await (referee.isOver ? this.#end() : this.#placeInputs());
    else if (action.name === "request" && !referee.mayAsk) await this.#end();
  }

  async #placeInputs(): Promise<void> {
    const { entries, answered } = this.referee.takeInputs();
    // The replay makes its own reminders if it has the schema, and its own summaries if it has a model.
    const inputs = entries.filter((entry) =>
      entry.type === "compaction" ? !this.#settings.live : !(this.#output && isReminder(entry)),
    );
    if (inputs.length === 0 && this.#liveLane.state.inbox.length === 0) return;
    const asks = inputs.some(
      (entry) => answered || (entry.type === "message" && entry.message.role === "user"),
    );
    this.#seenId = await commit(this.#liveLane, this.#context, (tx) => {
      // What a tool or a listener queues now, it queued then, and the recording has it.
      takeItems(tx, tx.state.inbox);
      for (const entry of inputs) tx.place(bodyOf(entry), entry.id);
      if (asks) tx.enter({ at: "checkpoint", next: "assistant" });
      return tx.state.tipId;
    });
  }

  async #answerWaits(why: Extract<Outcome, { kind: "suspended" }>): Promise<void> {
    const questions = this.#liveLane.currentProgress()?.waits?.filter(isQuestion) ?? [];
    if (questions.length === 0)
      throw new InvalidInput(
        `The replay cannot go on, because its run is suspended (${why.reason}). Try again later.`,
      );
    for (const question of questions) await this.#calls.answer(this.#lane, question, this.#context);
  }

  async #end(): Promise<void> {
    this.#wasEnded = true;
    unwrap(await this.#lane.requestAbort(this.#recording.result.runId, this.#context));
  }

  async #judgeNewEntries(): Promise<void> {
    const { tipId } = this.#liveLane.state;
    if (tipId === null || tipId === this.#seenId) return;
    const query = { from: tipId, order: "oldestFirst", cursor: this.#seenId ?? undefined } as const;
    this.#seenId = tipId;
    for (const entry of await this.#lane.session.scanBranch(query, this.#context)) {
      const played = this.referee.batch[this.#results];
      if (isResponse(entry)) {
        this.#results = 0;
        // Typed answers are compared as values, at the end.
        this.referee.beginTurn(entry.message, this.#output === undefined);
      } else if (played && entry.type === "message" && entry.message.role === "toolResult") {
        this.#results++;
        this.#calls.settle(played, entry, entry.message);
      }
    }
  }

  #takeResponse(): AssistantMessage {
    const response = this.#response;
    this.#response = undefined;
    if (!response) throw new InvalidInput("The recording has no response to this request.");
    return response;
  }
}

function bodyOf({ id, parentId, timestamp, seq, ...body }: Entry): EntryBody {
  return body;
}
