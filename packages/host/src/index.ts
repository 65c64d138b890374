export { awaitAnswer, readAnswer } from "./answer.ts";
export { retryAt } from "./backoff.ts";
export { abortLane, checkSend, createHost, type LocalHost } from "./create-host.ts";
export * from "./errors.ts";
export type * from "./follow.ts";
export type * from "./host.ts";
export { checkWhole, errorReporter, type HostedAgent, type HostOptions } from "./options.ts";
export { missingAt, type Rest, SessionDriver, type SessionDriverOptions } from "./session-driver.ts";
export { type WatchSettings, watchLane } from "./watch.ts";
