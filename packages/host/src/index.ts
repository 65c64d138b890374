export { awaitAnswer, awaitResult } from "./answer.ts";
export { createHost, type LocalHost } from "./create-host.ts";
export * from "./dispatch.ts";
export type * from "./follow.ts";
export * from "./host.ts";
export {
  checkWhole,
  errorReporter,
  type HostedAgent,
  type HostOptions,
  type ResultHandler,
} from "./options.ts";
export { missingAt, type Rest, SessionDriver, type SessionDriverOptions } from "./session-driver.ts";
export * from "./store-follower.ts";
export { retryAt } from "./timing.ts";
export { type WatchSettings, watchLane } from "./watch.ts";
