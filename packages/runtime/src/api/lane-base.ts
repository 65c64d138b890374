import {
  type ActionInfo,
  charge,
  type Model,
  type OperationResult,
  readResult,
} from "@keelson/core/internal";
import {
  BACKGROUND_CONTEXT,
  type BranchQuery,
  type Context,
  checkOptions,
  checkUsage,
  type Entry,
  type JsonValue,
  type ModelIdentity,
  type PartialUsage,
  type Session,
  type ThinkingLevel,
  toJson,
} from "@keelson/session";
import { commitDurably, waitForLine } from "../commit/committer.ts";
import type { LiveLane } from "../commit/live-lane.ts";
import { toolNames } from "../config/agents.ts";
import { thinkingLevel } from "../config/policies.ts";
import type { Watch } from "../events/watcher.ts";
import { type LaneInfo, laneInfo, watchLane } from "./observe.ts";
import { pin, pinModel } from "./pins.ts";
import { refuseDeadlock } from "./refusals.ts";

/** The part of a lane that is read, watched and configured. */
export class LaneBase {
  readonly #lane: LiveLane;

  /** @internal */
  constructor(lane: LiveLane) {
    this.#lane = lane;
  }

  get name(): string {
    return this.#lane.name;
  }

  /** The session, for the application's own values and lists. */
  get session(): Session {
    return this.#lane.shared.session;
  }

  /** The step that a manual drive is parked before. */
  async peekAction(context: Context = BACKGROUND_CONTEXT): Promise<ActionInfo | undefined> {
    return this.#admit(context).drive?.action;
  }

  /** A snapshot of the lane, and every event after it. */
  async watch(context: Context = BACKGROUND_CONTEXT): Promise<Watch> {
    return watchLane(this.#admit(context), context);
  }

  /** The lane's tip, and the status of its operation. It reads no storage. */
  async inspectExecution(context: Context = BACKGROUND_CONTEXT): Promise<LaneInfo> {
    return laneInfo(this.#admit(context));
  }

  /** Waits until the lane has no operation. It does not drive one that is suspended. */
  async waitForIdle(context: Context = BACKGROUND_CONTEXT): Promise<void> {
    const lane = this.#admit(context);
    // Commands that were made before this call get their turn first.
    await waitForLine(lane, context);
    if (lane.state.operation) {
      refuseDeadlock(lane, "waitForIdle");
      await lane.waiters.wait(context, ({ operation }) => !operation);
    }
    await lane.shared.sync(context);
  }

  /** Pages through the lane's history, newest first by default, past any compaction. */
  async findEntries(
    query: Partial<BranchQuery> = {},
    context: Context = BACKGROUND_CONTEXT,
  ): Promise<Entry[]> {
    const { from = this.#lane.state.tipId } = query;
    this.#admit(context);
    return from === null ? [] : this.session.scanBranch({ ...query, from }, context);
  }

  /** The result of any operation of the session that has ended. */
  async getResult(
    operationId: string,
    context: Context = BACKGROUND_CONTEXT,
  ): Promise<OperationResult | undefined> {
    return readResult(this.#admit(context).shared.session, operationId, context);
  }

  /** Adds the application's own spend to the ledger, and to the open operation's if there is one. */
  async recordUsage(
    usage: PartialUsage,
    options: { readonly details?: JsonValue } = {},
    context: Context = BACKGROUND_CONTEXT,
  ): Promise<void> {
    const row = {
      source: "application",
      usage: checkUsage(usage),
      ...toJson(checkOptions(options, "recordUsage", ["details"]), "The details"),
    } as const;
    await commitDurably(this.#admit(context), context, (tx) => charge(tx, row));
  }

  /** The identity of the lane's model. */
  async getModel(context: Context = BACKGROUND_CONTEXT): Promise<ModelIdentity> {
    return this.#admit(context).configuration.model;
  }

  /** Pins the lane's model. Only its identity is stored, so after a restart the port must be able to find it. */
  async setModel(model: Model | ModelIdentity, context: Context = BACKGROUND_CONTEXT): Promise<void> {
    await pinModel(this.#admit(context), model, context);
  }

  /** The lane's thinking level. */
  async getThinkingLevel(context: Context = BACKGROUND_CONTEXT): Promise<ThinkingLevel> {
    return this.#admit(context).configuration.thinkingLevel;
  }

  /** Pins the lane's thinking level. */
  async setThinkingLevel(level: ThinkingLevel, context: Context = BACKGROUND_CONTEXT): Promise<void> {
    await pin(this.#admit(context), "thinkingLevel", thinkingLevel(level), context);
  }

  /** The names of the tools that the lane offers the model. */
  async getActiveTools(context: Context = BACKGROUND_CONTEXT): Promise<readonly string[]> {
    return this.#admit(context).configuration.activeToolNames;
  }

  /** Pins the tools that the lane offers the model. */
  async setActiveTools(names: readonly string[], context: Context = BACKGROUND_CONTEXT): Promise<void> {
    await pin(this.#admit(context), "activeToolNames", toolNames(names), context);
  }

  #admit(context: Context): LiveLane {
    this.#lane.shared.admit(context);
    return this.#lane;
  }
}
