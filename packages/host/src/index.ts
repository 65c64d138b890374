export { readAnswer } from "./answer.ts";
export { abortLane, createHost, type LocalHost } from "./create-host.ts";
export * from "./errors.ts";
export type * from "./host.ts";
export type { HostedAgent, HostOptions } from "./options.ts";
export { type Rest, SessionDriver, type SessionDriverOptions } from "./session-driver.ts";
