import {
  type CapturedStreamOptions,
  type CompactionSettings,
  type Limits,
  type Model,
  type QueueMode,
  type Quota,
  type RetryPolicy,
  type StreamOptions,
  type ToolExecution,
  unenforceableCap,
  unenforceableQuota,
} from "@keelson/core/internal";
import { checkOptions, frozen, InvalidInput, oneOf, type ThinkingLevel, toJson } from "@keelson/session";
import type { AgentOptions } from "./options.ts";

/** The harness's policies, complete and checked. */
export interface Policies {
  readonly streamOptions: StreamOptions;
  readonly retry: RetryPolicy;
  readonly compaction: CompactionSettings;
  readonly limits: Limits;
  readonly steeringMode: QueueMode;
  readonly followUpMode: QueueMode;
  readonly toolExecution: ToolExecution;
}

const DEFAULT_RETRY: RetryPolicy = {
  maxAttempts: 5,
  baseDelayMs: 1000,
  maxDelayMs: 60_000,
  giveUpAfterMs: 24 * 3_600_000,
  maxOutageDelayMs: 300_000,
};
const DEFAULT_COMPACTION: CompactionSettings = {
  enabled: true,
  reserveTokens: 16_384,
  keepRecentTokens: 20_000,
};
const DEFAULT_LIMITS: Limits = {
  maxTurns: 500,
  maxCostUsd: undefined,
  maxTokens: undefined,
  streamIdleMs: 300_000,
  abortGraceMs: 5000,
  maxParallelTools: 16,
  maxHistoryBytes: undefined,
};
const AT_LEAST_ONE = ["maxAttempts", "maxTurns", "maxParallelTools", "streamIdleMs"];
const QUEUE_MODES = ["all", "one-at-a-time"] as const;

/** @throws InvalidInput naming a setting that is unknown or out of range. */
export function resolvePolicies(options: AgentOptions): Policies {
  return frozen({
    streamOptions: toJson(checkStreamOptions(options.streamOptions ?? {}), "streamOptions"),
    retry: resolveRetry(options.retry),
    compaction: override("compaction", DEFAULT_COMPACTION, options.compaction),
    limits: overrideLimits(DEFAULT_LIMITS, options.limits),
    steeringMode: oneOf("steeringMode", options.steeringMode, QUEUE_MODES),
    followUpMode: oneOf("followUpMode", options.followUpMode, QUEUE_MODES),
    toolExecution: oneOf("toolExecution", options.toolExecution, ["parallel", "sequential"]),
  });
}

/** A bound that the application gives holds in an outage too, unless it gives one for outages as well. */
function resolveRetry(given: Partial<RetryPolicy> = {}): RetryPolicy {
  const policy = override("retry", DEFAULT_RETRY, given);
  if (given.maxAttempts !== undefined && given.giveUpAfterMs === undefined)
    return { ...policy, giveUpAfterMs: undefined, maxOutageDelayMs: undefined };
  const isCapped = given.maxDelayMs !== undefined && given.maxOutageDelayMs === undefined;
  return isCapped ? { ...policy, maxOutageDelayMs: policy.maxDelayMs } : policy;
}

/** @throws InvalidInput for an option that does not exist. */
export function checkStreamOptions(options: StreamOptions): StreamOptions {
  return checkOptions(options, "streamOptions", [
    "temperature",
    "maxTokens",
    "cacheRetention",
    "transport",
    "timeoutMs",
    "deferred",
    "headers",
    "metadata",
  ]);
}

/** Limits with some of them replaced. */
export function overrideLimits(base: Limits, changes: Partial<Limits> | undefined): Limits {
  return override("limits", { ...DEFAULT_LIMITS, ...base }, changes);
}

/** Some limits, checked, to be laid over others later. @throws InvalidInput */
export function checkLimits(changes: Partial<Limits>): Partial<Limits> {
  const all = Object.entries(overrideLimits(DEFAULT_LIMITS, changes));
  return Object.fromEntries(all.filter(([name]) => changes[name as keyof Limits] !== undefined));
}

/** @throws InvalidInput if the limits or a quota cap cost, and the model has no price. */
export function requirePrice(limits: Limits, model: Model, quotas: readonly Quota[] = []): void {
  const problem = unenforceableCap(limits, model) ?? unenforceableQuota(quotas, model);
  if (problem) throw new InvalidInput(problem);
}

/** A misspelt limit that was ignored would be no limit at all, so unknown names are refused. */
function override<T extends object>(group: string, base: T, changes: Partial<T> = {}): T {
  const merged = { ...base } as Record<string, unknown>;
  checkOptions(changes as Record<string, unknown>, group, Object.keys(base));
  for (const [name, value] of Object.entries(changes)) {
    if (value === undefined) continue;
    if (typeof merged[name] === "boolean") merged[name] = oneOf(`${group}.${name}`, value, [true, false]);
    else merged[name] = atLeast(`${group}.${name}`, value, AT_LEAST_ONE.includes(name) ? 1 : 0);
  }
  return merged as T;
}

/** A spread of both. A spread would turn `false` or a number into no options, so that goes on alone, to be refused. */
export function merge<A, const B>(a: A, b: B): A & B {
  return (typeof a !== "object" ? a : typeof b !== "object" ? b : { ...a, ...b }) as A & B;
}

/** A number that JSON can hold: `Infinity` becomes one that is never reached. */
export function atLeast(name: string, value: unknown, least: number): number {
  if (typeof value !== "number" || !(value >= least)) {
    throw new InvalidInput(`${name} is ${String(value)}. Pass a number from ${least} up.`);
  }
  return Math.min(value, Number.MAX_SAFE_INTEGER);
}

/** A checked thinking level, `off` by default. */
export function thinkingLevel(value: ThinkingLevel | undefined): ThinkingLevel {
  return oneOf("thinkingLevel", value, ["off", "minimal", "low", "medium", "high", "xhigh"]);
}

/** Only listed options are stored: any other could hold a secret. */
export function capturedOptions(options: StreamOptions): CapturedStreamOptions {
  const { temperature, maxTokens, cacheRetention, transport, timeoutMs, deferred } = options;
  return { temperature, maxTokens, cacheRetention, transport, timeoutMs, deferred };
}
