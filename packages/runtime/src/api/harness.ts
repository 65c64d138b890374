import {
  acknowledgeResult,
  type CompactionSettings,
  HarnessFault,
  type Limits,
  type MissingIdentityInfo,
  type Models,
  type OperationKind,
  type OperationResult,
  type ParentCall,
  type QueueMode,
  type RetryPolicy,
  type StreamOptions,
  type ToolExecution,
} from "@keelson/core/internal";
import {
  BACKGROUND_CONTEXT,
  Closed,
  type Context,
  checkOptions,
  EntryNotFound,
  entryLabel,
  frozen,
  InvalidInput,
  MAIN_LANE,
  optionalText,
  type PageQuery,
  sessionName,
  type UsageRow,
  type ValueAddress,
  write,
} from "@keelson/session";
import { commitDurably } from "../commit/committer.ts";
import type { LiveLane, Shared } from "../commit/live-lane.ts";
import type { Config } from "../config/config.ts";
import type { AgentHarnessOptions } from "../config/options.ts";
import { merge } from "../config/policies.ts";
import type { Serving, ToolList } from "../config/tool-context.ts";
import type { Events } from "../events/bus.ts";
import { type Watch, Watcher } from "../events/watcher.ts";
import type { Hooks } from "../hooks.ts";
import type { Resources } from "../resources/resources.ts";
import type { Tool } from "../tool.ts";
import { acquireLane, attach, type LaneOptions } from "./attach.ts";
import { drain } from "./drain.ts";
import { AgentLane } from "./lane.ts";
import { type LaneInfo, laneInfo, laneLister } from "./observe.ts";
import { readOutboxPage } from "./outbox.ts";
import { reconfigure } from "./reconfigure.ts";

// A harness holds its tools and each tool is handed its harness. This half is declared here so that imports go one way.
declare module "../tool.ts" {
  interface ToolInvocation {
    readonly harness: AgentHarness;
  }
}

/** An operation that was open when the harness attached. It is an observation, and reserves nothing. */
export type OpenOperation = {
  readonly lane: string;
  readonly operationId: string;
  readonly kind: OperationKind;
  readonly startedAt: number;
  /** The tool call that it works for. Resuming that call's lane resumes this one. */
  readonly parent?: ParentCall;
  /** The lane that it reports to, if it is a background subagent's. It is resumed on its own lane. */
  readonly reportsTo?: string;
} & (
  | { readonly status: "resumable" | "waiting" | "aborting"; readonly missing?: never }
  | { readonly status: "blocked"; readonly missing: MissingIdentityInfo }
);

/** Every lane at a glance. */
export interface SessionSnapshot {
  readonly lanes: readonly LaneInfo[];
  readonly faulted: boolean;
}

/** Where harnesses come from. */
export type AgentHarnessConstructor = Pick<typeof AgentHarness, "create">;

/** Runs agents on one session. It is also that session's `main` lane. */
export class AgentHarness extends AgentLane {
  /** Handlers that can change what a run does. */
  readonly hooks: Hooks;
  /** Listeners that the harness waits for. */
  readonly events: Events;
  readonly #shared: Shared;
  readonly #main: LiveLane;
  readonly #lanes = new WeakMap<LiveLane, AgentLane>();

  /** Attaches to a session, and says which operations are open in it. It starts none of them. */
  static async create<ToolContext = unknown, Tools extends ToolList<ToolContext> = ToolList<ToolContext>>(
    options: AgentHarnessOptions<ToolContext> & Serving<Tools>,
    context: Context = BACKGROUND_CONTEXT,
  ): Promise<{ readonly harness: AgentHarness; readonly open: readonly OpenOperation[] }> {
    const shared = await attach(options, context);
    const open = [...shared.lanes.values()].map(laneInfo).flatMap(({ name, operation }) => {
      if (!operation) return [];
      const { id, ...rest } = operation;
      return { lane: name, operationId: id, ...rest } as OpenOperation;
    });
    return { harness: new AgentHarness(shared), open: frozen(open) };
  }

  protected constructor(shared: Shared) {
    const main = shared.lanes.get(MAIN_LANE) as LiveLane;
    super(main);
    this.#shared = shared;
    this.#main = main;
    this.#lanes.set(main, this);
    shared.harness = this;
    this.hooks = {
      on: (name, handler) => this.#admit(BACKGROUND_CONTEXT).hooks.add(name, handler),
    };
    this.events = {
      on: (type, listener) =>
        this.#admit(BACKGROUND_CONTEXT).bus.listen(type, listener as Parameters<Shared["bus"]["listen"]>[1]),
    };
  }

  /** Gets the lane with this name, or creates it. */
  async lane(
    name: string,
    options: LaneOptions = {},
    context: Context = BACKGROUND_CONTEXT,
  ): Promise<AgentLane> {
    const live = await acquireLane(this.#admit(context), name, options, context);
    const lane = this.#lanes.get(live) ?? new AgentLane(live);
    this.#lanes.set(live, lane);
    return lane;
  }

  /** Every lane at a glance. The first call reads their names from storage. */
  async lanes(context: Context = BACKGROUND_CONTEXT): Promise<LaneInfo[]> {
    return (await laneLister(this.#admit(context), context))();
  }

  /** A snapshot of the lanes, and every event of the session after it. */
  async watchSession(context: Context = BACKGROUND_CONTEXT): Promise<Watch<SessionSnapshot>> {
    const shared = this.#admit(context);
    const list = await laneLister(shared, context);
    const capture = () => frozen({ lanes: list(), faulted: shared.stopped instanceof HarnessFault });
    return new Watcher(shared.bus, capture).open(undefined, context);
  }

  /** The session's display name. */
  async getSessionName(context: Context = BACKGROUND_CONTEXT): Promise<string | undefined> {
    return this.#admit(context).session.getValue(sessionName, context);
  }

  /** Names the session, or with undefined takes its name away. */
  async setSessionName(name: string | undefined, context: Context = BACKGROUND_CONTEXT): Promise<void> {
    await this.#setText(sessionName, optionalText(name, "The name"), context);
  }

  /** An entry's label. */
  async getLabel(entryId: string, context: Context = BACKGROUND_CONTEXT): Promise<string | undefined> {
    return this.#admit(context).session.getValue(entryLabel(entryId), context);
  }

  /** Labels an entry, or with undefined takes its label away. */
  async setLabel(
    entryId: string,
    label: string | undefined,
    context: Context = BACKGROUND_CONTEXT,
  ): Promise<void> {
    if (!(await this.#admit(context).session.getEntry(entryId, context))) throw new EntryNotFound(entryId);
    await this.#setText(entryLabel(entryId), optionalText(label, "The label"), context);
  }

  /** A page of the session's usage ledger, oldest row first. */
  async getUsage(page: PageQuery = {}, context: Context = BACKGROUND_CONTEXT): Promise<UsageRow[]> {
    return this.#admit(context).session.readUsage(page, context);
  }

  /**
   * The oldest results in the outbox: up to 500, and about a megabyte and one result. They are durable by the time
   * that this gives them. Call it until it gives none, with the number that you have left unacknowledged as `skip`.
   */
  async unacknowledgedResults(
    page: { readonly skip?: number } = {},
    context: Context = BACKGROUND_CONTEXT,
  ): Promise<OperationResult[]> {
    const { skip = 0 } = checkOptions(page, "unacknowledgedResults", ["skip"]);
    if (!Number.isSafeInteger(skip) || skip < 0)
      throw new InvalidInput(`skip is ${String(skip)}. Pass a whole number from 0 up, or leave it out.`);
    return readOutboxPage(this.#admit(context).session, skip, context);
  }

  /** Takes a result out of the outbox. */
  async acknowledgeResult(runId: string, context: Context = BACKGROUND_CONTEXT): Promise<void> {
    this.#admit(context);
    await commitDurably(this.#main, context, (tx) => acknowledgeResult(tx, runId));
  }

  /** The registered tools. */
  async getTools(context?: Context): Promise<readonly Tool[]> {
    return [...this.#config(context).agent.tools.values()].map(({ tool }) => tool);
  }

  /** Replaces the registered tools. */
  setTools(tools: readonly Tool[], context: Context = BACKGROUND_CONTEXT): Promise<void> {
    return reconfigure(this.#shared, "tools", tools, context);
  }

  /** The skills and prompt templates. */
  async getResources(context?: Context): Promise<Resources> {
    return this.#config(context).resources;
  }

  /** Replaces the skills and prompt templates. */
  setResources(resources: Resources, context: Context = BACKGROUND_CONTEXT): Promise<void> {
    return reconfigure(this.#shared, "resources", resources, context);
  }

  /** The model port. */
  async getModels(context?: Context): Promise<Models> {
    return this.#config(context).models;
  }

  /** Replaces the model port. */
  setModels(models: Models, context: Context = BACKGROUND_CONTEXT): Promise<void> {
    return reconfigure(this.#shared, "models", models, context);
  }

  /** The options of each request. */
  async getStreamOptions(context?: Context): Promise<StreamOptions> {
    return this.#config(context).streamOptions;
  }

  /** Replaces the options of each request, from the next turn on. */
  setStreamOptions(options: StreamOptions, context: Context = BACKGROUND_CONTEXT): Promise<void> {
    return reconfigure(this.#shared, "streamOptions", options, context);
  }

  /** The retry policy. */
  async getRetry(context?: Context): Promise<RetryPolicy> {
    return this.#config(context).retry;
  }

  /** Changes these parts of the retry policy, from the next turn on. */
  setRetry(retry: Partial<RetryPolicy>, context: Context = BACKGROUND_CONTEXT): Promise<void> {
    return reconfigure(this.#shared, "retry", merge(this.#shared.config.options.retry ?? {}, retry), context);
  }

  /** The compaction settings. */
  async getCompaction(context?: Context): Promise<CompactionSettings> {
    return this.#config(context).compaction;
  }

  /** Changes these compaction settings, from the next operation on. */
  setCompaction(
    compaction: Partial<CompactionSettings>,
    context: Context = BACKGROUND_CONTEXT,
  ): Promise<void> {
    return reconfigure(
      this.#shared,
      "compaction",
      merge(this.#shared.config.compaction, compaction),
      context,
    );
  }

  /** The limits of each run. */
  async getLimits(context?: Context): Promise<Limits> {
    return this.#config(context).limits;
  }

  /** Changes these limits, from the next operation on. */
  setLimits(limits: Partial<Limits>, context: Context = BACKGROUND_CONTEXT): Promise<void> {
    return reconfigure(this.#shared, "limits", merge(this.#shared.config.limits, limits), context);
  }

  /** How many steering messages are placed at a time. */
  async getSteeringMode(context?: Context): Promise<QueueMode> {
    return this.#config(context).steeringMode;
  }

  /** Sets the steering mode, from the next operation on. */
  setSteeringMode(mode: QueueMode, context: Context = BACKGROUND_CONTEXT): Promise<void> {
    return reconfigure(this.#shared, "steeringMode", mode, context);
  }

  /** How many follow-ups are placed at a time. */
  async getFollowUpMode(context?: Context): Promise<QueueMode> {
    return this.#config(context).followUpMode;
  }

  /** Sets the follow-up mode, from the next operation on. */
  setFollowUpMode(mode: QueueMode, context: Context = BACKGROUND_CONTEXT): Promise<void> {
    return reconfigure(this.#shared, "followUpMode", mode, context);
  }

  /** How the calls of one response run. */
  async getToolExecution(context?: Context): Promise<ToolExecution> {
    return this.#config(context).toolExecution;
  }

  /** Sets how the calls of one response run, from the next operation on. */
  setToolExecution(mode: ToolExecution, context: Context = BACKGROUND_CONTEXT): Promise<void> {
    return reconfigure(this.#shared, "toolExecution", mode, context);
  }

  /**
   * For a deploy: starts no new effect, and waits up to `timeoutMs` (30 s) for the running ones to be stored.
   * Callers of an unfinished run get `Closed`. Call `close` next.
   */
  async drain(
    options: { readonly timeoutMs?: number } = {},
    context: Context = BACKGROUND_CONTEXT,
  ): Promise<{ readonly settled: boolean }> {
    checkOptions(options, "drain", ["timeoutMs"]);
    return { settled: await drain(this.#shared, options.timeoutMs ?? 30_000, context) };
  }

  /** Signals running effects and closes the session. It writes nothing, so open operations can be resumed. */
  close(context: Context = BACKGROUND_CONTEXT): Promise<void> {
    this.#shared.stop(new Closed("The harness is closed. Open the session again, and resume what was open."));
    return this.#shared.session.close(context);
  }

  #admit(context: Context): Shared {
    this.#shared.admit(context);
    return this.#shared;
  }

  #config(context: Context = BACKGROUND_CONTEXT): Config {
    return this.#admit(context).config;
  }

  async #setText(address: ValueAddress<string>, text: string | undefined, context: Context): Promise<void> {
    this.#admit(context);
    await commitDurably(this.#main, context, (tx) =>
      tx.write(text ? write.set(address, text) : write.delete(address)),
    );
  }
}
