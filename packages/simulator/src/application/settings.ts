import type { Run } from "../session/run.ts";
import { Injected, type World } from "../world/world.ts";
import { MODELS, PROJECTORS } from "./provider.ts";

/** The options of one run's agent. */
export function someSettings(world: World): Run["settings"] {
  const callbacks = {
    systemPrompt: () =>
      world.fault("systemPrompt throws", 0.005)
        ? Promise.reject(new Injected("The callback threw."))
        : "Help.",
    toolContext: () =>
      world.fault("toolContext throws", 0.015) ? Promise.reject(new Injected("The callback threw.")) : {},
    entryProjectors: PROJECTORS,
  };
  return {
    drive: world.chance(0.1) ? "manual" : "automatic",
    outbox: world.chance(0.2),
    // Without callbacks, the commit of one effect's outcome can hold the next one's intent.
    ...(world.chance(0.5) ? callbacks : { systemPrompt: "Help." }),
    fallback: world.chance(0.4) ? MODELS : undefined,
    quotas: world.chance(0.1) ? [{ key: "sim", per: "minute", requests: world.pick([2, 6]) }] : undefined,
    steeringMode: world.pick(["all", "one-at-a-time"]),
    followUpMode: world.pick(["all", "one-at-a-time"]),
    toolExecution: world.chance(0.2) ? "sequential" : "parallel",
    retry: {
      ...world.pick([{ maxAttempts: 2 }, { maxAttempts: 2, giveUpAfterMs: 5000 }]),
      baseDelayMs: 40,
      maxDelayMs: 1000,
    },
    limits: { streamIdleMs: 500, abortGraceMs: 50, maxParallelTools: world.pick([1, 2, 16]) },
    compaction: { enabled: world.chance(0.9), keepRecentTokens: world.pick([5, 25, 200]) },
  };
}
