// The pieces for building an add-on, such as another `Host`. An application needs none of them.
export { COMMAND_KINDS, checkCommand } from "@keelson/core";
export {
  awaitAnswer,
  awaitResult,
  checkWhole,
  dispatch,
  errorReporter,
  type FollowedSession,
  type Follower,
  findLane,
  type HostBackend,
  hostOver,
  isRefusal,
  missingAt,
  type Rest,
  type ResultReader,
  readAnswer,
  retryAt,
  SessionDriver,
  type SessionDriverOptions,
  type SessionStamp,
  StoreFollower,
  type StoreFollowerOptions,
  type View,
  type WatchSettings,
  watchLane,
} from "@keelson/host";
export { Backlog, toPromptMessage } from "@keelson/runtime";
export { checkName, checkOptions, enterContext, isContent, toJson } from "@keelson/session";
