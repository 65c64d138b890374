// The pieces for building an add-on, such as another `Host`. An application needs none of them.
export { COMMAND_KINDS, checkCommand } from "@keelson/core";
export { cutSnapshot, makesSession, timerKey } from "@keelson/core/internal";
export {
  awaitAnswer,
  awaitResult,
  checkCallbacks,
  checkWhole,
  dispatch,
  errorReporter,
  type FollowedSession,
  type Follower,
  findLane,
  type HostBackend,
  hostOver,
  isRefusal,
  MAX_DELAY_MS,
  NotNow,
  type OpenSession,
  type OpenSettings,
  OUTBOX_PREFIX,
  openSession,
  type Pause,
  type ResultReader,
  retryAt,
  ScanPace,
  SessionDriver,
  type SessionDriverOptions,
  type SessionStamp,
  StoreFollower,
  type StoreFollowerOptions,
  Suspects,
  UNTOLD_PREFIX,
  type View,
  type WatchSettings,
  watchLane,
  withId,
  withStandIn,
} from "@keelson/host";
export { compileSchema, isStandIn, NO_AGENT, openRuns, standIn } from "@keelson/runtime";
export {
  checkOptions,
  DUE_PREFIX,
  isContent,
  jsonSize,
  timeKey,
  toJson,
} from "@keelson/session";
export { withDefaultModels } from "../host.ts";
