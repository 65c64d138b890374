import { isDeepStrictEqual } from "node:util";
import {
  type Capture,
  type ClassifiedOperation,
  type LaneConfiguration,
  type LaneState,
  type Model,
  ProviderContext,
  type Registry,
} from "@keelson/core/internal";
import { type Entry, frozen, type LanePins } from "@keelson/session";
import type { Agent } from "../config/agents.ts";
import type { Config } from "../config/config.ts";
import { capturedOptions } from "../config/policies.ts";
import type { LaneKernel } from "./kernel.ts";

/** What is worked out once from a lane's pins and the harness's config, and kept until either is replaced. */
interface Derived {
  readonly config: Config;
  readonly pins: LanePins;
  readonly configuration: LaneConfiguration;
  capture: Capture;
  projection?: {
    readonly transcript: Entry[];
    readonly model: Model;
    readonly context: ProviderContext;
    count: number;
  };
}

const derivedByLane = new WeakMap<LaneKernel, Derived>();

function derive(lane: LaneKernel): Derived {
  const { pins } = lane.state;
  const { config } = lane.hub;
  const cached = derivedByLane.get(lane);
  if (cached?.config === config && cached.pins === pins) return cached;
  const defaults = (config.agents.get(pins.profile) ?? config.agent).configuration;
  const { model, thinkingLevel, activeToolNames } = { ...defaults, ...pins };
  const configuration = frozen({ model, thinkingLevel, activeToolNames });
  const capture = frozen({
    ...configuration,
    streamOptions: capturedOptions(config.streamOptions),
    retry: config.retry,
  });
  const derived = { config, pins, configuration, capture };
  derivedByLane.set(lane, derived);
  return derived;
}

/** The agent that a lane follows. It is undefined while the tool that brings its profile is not registered. */
export function agentOf(lane: LaneKernel): Agent | undefined {
  return lane.hub.config.agents.get(lane.state.pins.profile);
}

/** The settings in force on a lane. */
export function configurationOf(lane: LaneKernel): LaneConfiguration {
  return derive(lane).configuration;
}

/** What the lane's operation captures now. While nothing has changed it is the same object, and is not written again. */
export function captureOf(lane: LaneKernel): Capture {
  const derived = derive(lane);
  const held = lane.state.operation?.state.capture;
  if (held && isDeepStrictEqual(held, derived.capture)) derived.capture = held;
  return derived.capture;
}

/** What this process has registered for a lane. Without its profile, a lane can use nothing. */
export function registryOf(lane: LaneKernel): Registry {
  const agent = agentOf(lane);
  return {
    hasModel: (identity) => agent !== undefined && lane.hub.findModel(identity) !== undefined,
    hasTool: (name) => agent?.tools.has(name) === true,
  };
}

/** The open operation, in the shape that the classifier takes. */
export function classified(
  lane: LaneKernel,
  { operation, inbox }: LaneState,
): ClassifiedOperation | undefined {
  return operation
    ? { meta: operation.meta, state: operation.state, inbox, configuration: configurationOf(lane) }
    : undefined;
}

/**
 * The lane's transcript as `model` is to see it. Only entries that are new since the last call are projected.
 * @param placed Entries of the commit that is being planned. If that commit fails, the harness stops anyway.
 * @throws Whatever an entry projector throws.
 */
export function providerContextOf(
  lane: LaneKernel,
  model: Model,
  placed: readonly Entry[] = [],
): ProviderContext {
  const derived = derive(lane);
  const { transcript } = lane;
  let { projection } = derived;
  if (projection?.transcript !== transcript || !projectsAlike(projection.model, model)) {
    projection = {
      transcript,
      model,
      context: new ProviderContext(model, derived.config.projectors),
      count: 0,
    };
    derived.projection = projection;
  }
  for (const entry of transcript.slice(projection.count).concat(placed)) {
    projection.context.addEntry(entry);
    projection.count++;
  }
  return projection.context;
}

function projectsAlike(a: Model, b: Model): boolean {
  return a.provider === b.provider && a.id === b.id && a.contextWindow === b.contextWindow;
}
