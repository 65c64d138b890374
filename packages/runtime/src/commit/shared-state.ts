import {
  type EntryMemory,
  HarnessFault,
  type Model,
  modelName,
  SET_ASIDE_TRANSCRIPT_BYTES,
  type Surroundings,
} from "@keelson/core/internal";
import {
  Closed,
  type Context,
  type Entry,
  enterContext,
  type ModelIdentity,
  newEntryId,
  newId,
  Session,
} from "@keelson/session";
import { type Clock, systemClock } from "../clock.ts";
import type { Config } from "../config/config.ts";
import { EventBus } from "../events/bus.ts";
import { HookRegistry } from "../hooks.ts";
import type { ToolInvocation } from "../tool.ts";
import { KeptSignalCache } from "./kept-signals.ts";
import { ResponseGatherer } from "./response-gatherer.ts";
import { type RestingLane, RestingLanes } from "./resting-lanes.ts";

/** What the lanes of one harness share, and the one place where they all stop. */
export class SharedState<Lane extends RestingLane & { stop(error: Error): void }> implements Surroundings {
  readonly session: Session;
  readonly clock: Clock;
  readonly bus = new EventBus();
  readonly hooks = new HookRegistry();
  readonly responses: ResponseGatherer;
  readonly keptSignals: KeptSignalCache;
  /** The lanes that it keeps in memory: `main`, every lane with an open operation or a subagent at work, and some idle ones. */
  readonly lanes = new Map<string, Lane>();
  readonly restingLanes = new RestingLanes(this.lanes);
  /** The lanes whose open run is a subagent's. */
  readonly delegated = new Set<Lane>();
  /** From when each lane has a timer to deliver, whether it is in memory or not. */
  readonly timersDue = new Map<string, number>();
  /** The model objects that `setModel` was given. Only their identities are stored. */
  readonly pinnedModels = new Map<string, Model>();
  /** The base URLs that this harness has stored as having answered its session. */
  readonly answeredBy = new Set<string>();
  config: Config;
  /** The public face, which tools are handed. */
  harness!: ToolInvocation["harness"];
  /** Whether its work counts in the metrics. A replay's would count a run twice. */
  isMeasured = true;
  /** Has the last word on the options that a setter makes. A replay keeps real tools and ports out with it. */
  confine = (options: Config["options"]) => options;
  /** Set once no new effect may start. */
  draining: Closed | undefined;
  /** Set once nothing more may be written. */
  stopped: Closed | HarnessFault | undefined;
  readonly newEntryId = newEntryId;
  readonly newOperationId = newId;

  constructor(session: Session, config: Config) {
    this.session = session;
    this.config = config;
    this.clock = config.options.clock ?? systemClock;
    this.keptSignals = new KeptSignalCache(session);
    this.responses = new ResponseGatherer(this.clock);
    session.closing.addEventListener("abort", () => this.stop(session.closing.reason));
  }

  get lastSeq(): number {
    return this.session.lastSeq;
  }

  random(): number {
    return this.clock.random();
  }

  /** The entrance of every public call. */
  admit(context: Context): void {
    if (this.stopped) throw this.stopped;
    enterContext(context);
  }

  /** @param given The application's own object for that identity, if the harness does not have it yet. */
  findModel(identity: ModelIdentity, given?: Model): Model | undefined {
    let supplied =
      given ?? (this.pinnedModels.size > 0 ? this.pinnedModels.get(modelName(identity)) : undefined);
    for (const model of this.config.supplied) {
      if (model.provider === identity.provider && model.id === identity.modelId) supplied ??= model;
    }
    return this.config.models.find(identity, supplied);
  }

  /** Without its profile, a lane can use nothing. */
  hasModel(identity: ModelIdentity, profile?: string): boolean {
    return this.config.agents.has(profile) && this.findModel(identity) !== undefined;
  }

  hasTool(name: string, profile?: string): boolean {
    return this.config.agents.get(profile)?.tools.has(name) === true;
  }

  /** Its lanes, with the idle ones that only their callers keep in memory. */
  lanesInUse(): Lane[] {
    return [...this.lanes.values(), ...this.restingLanes.released()];
  }

  /** The entries that lanes hold in memory, for another lane to share. */
  entryMemory(): EntryMemory {
    const known = new Map<string, Entry>();
    const { projectors, hosting } = this.config;
    // A stand-in's transcripts may be cut, so they are not shared.
    if (hosting === "stand-in") return { known, projectors, transcriptBytes: SET_ASIDE_TRANSCRIPT_BYTES };
    for (const lane of this.lanes.values())
      if (!lane.isShelved) for (const entry of lane.transcript) known.set(entry.id, entry);
    return { known, projectors };
  }

  /** Makes what was committed survive power loss. */
  async sync(context: Context): Promise<void> {
    try {
      await this.session.sync(context);
    } catch (error) {
      throw this.fault(error, context);
    }
  }

  /** Stops the harness for an error of storage, and returns what callers are to be told. */
  fault(cause: unknown, context: Context): Error {
    const error = cause instanceof Closed ? cause : HarnessFault.from(cause);
    if (!this.stopped && error instanceof HarnessFault) {
      void this.bus.emitBatch([{ type: "fault", error: error.message }], context);
    }
    this.stop(error);
    return error;
  }

  /**
   * For an error that is on its way to becoming the outcome of a call or a run. A failed read says nothing of either, and
   * would end it for good. So the harness stops, and the next one goes on with it.
   */
  faultIfFailedRead(error: unknown, context: Context): void {
    if (Session.isFailedRead(this.session, error)) this.fault(error, context);
  }

  /** Refuses all further work, signals the effects that are running, and frees every caller that waits. */
  stop(error: Closed | HarnessFault): void {
    if (this.stopped) return;
    this.stopped = error;
    this.bus.close();
    for (const lane of this.lanesInUse()) lane.stop(error);
  }
}
