import {
  type LaneConfiguration,
  type LaneSettings,
  modelIdentity,
  preambleTokens,
  withPins,
} from "@keelson/core/internal";
import { frozen, type LanePins } from "@keelson/session";
import { toolNames } from "./agents.ts";
import type { Config } from "./config.ts";
import { capturedOptions } from "./policies.ts";

/** What a lane's pins and its harness's config come to. It holds until either is replaced. */
export interface ResolvedLane extends LaneSettings {
  readonly config: Config;
  readonly pins: LanePins;
  readonly configuration: LaneConfiguration;
}

/** The settings in force on a lane: its pins, then its profile's or the harness's. */
export function resolveLane(config: Config, pins: LanePins): ResolvedLane {
  const agent = config.agents.get(pins.profile);
  const chosen = withPins((agent ?? config.agent).configuration, pins);
  const companions = chosen.activeToolNames.flatMap((name) => agent?.tools.get(name)?.tool.companions ?? []);
  const activeToolNames = toolNames([...chosen.activeToolNames, ...companions.map(({ name }) => name)]);
  const configuration = frozen({ ...chosen, activeToolNames });
  const { steeringMode, followUpMode, toolExecution, compaction, streamOptions, retry } = config;
  const { limits } = agent ?? config;
  const sequential = [...(agent?.tools.values() ?? [])].filter(
    ({ tool }) => tool.executionMode === "sequential",
  );
  return {
    config,
    pins,
    configuration,
    operation: frozen({ steeringMode, followUpMode, toolExecution, limits, compaction }),
    capture: frozen({ ...configuration, streamOptions: capturedOptions(streamOptions), retry }),
    fallback: frozen(agent?.fallback.map(modelIdentity) ?? []),
    projectors: config.projectors,
    preambleTokens: preambleTokens(
      typeof agent?.systemPrompt === "string" ? agent.systemPrompt : "",
      configuration.activeToolNames.flatMap((name) => agent?.tools.get(name)?.declaration ?? []),
    ),
    outbox: config.options.outbox === true,
    hosting: config.hosting,
    canPoll: config.models.poll !== undefined,
    sequentialTools: new Set(sequential.map(({ tool }) => tool.name)),
  };
}
