export { createHost, type LocalHost } from "./create-host.ts";
export * from "./dispatch.ts";
export { SessionSetAside } from "./exits/set-aside.ts";
export { NotNow, Suspects } from "./exits/suspects.ts";
export * from "./find-lane.ts";
export * from "./follow.ts";
export * from "./health.ts";
export * from "./host.ts";
export * from "./host-over.ts";
export * from "./mirror.ts";
export * from "./open-session.ts";
export {
  checkCallbacks,
  checkWhole,
  errorReporter,
  type HostedAgent,
  type HostOptions,
  type ResultHandler,
  type WaitHandler,
} from "./options.ts";
export { ProviderUnavailable } from "./outage.ts";
export type { CommandReplies } from "./replies.ts";
export * from "./retry-failed.ts";
export {
  OUTBOX_PREFIX,
  type Pause,
  SessionDriver,
  type SessionDriverOptions,
  UNTOLD_PREFIX,
} from "./session-driver.ts";
export * from "./store-follower.ts";
export { MAX_DELAY_MS, retryAt, ScanPace } from "./timing.ts";
export { type WatchSettings, watchLane } from "./watch.ts";
