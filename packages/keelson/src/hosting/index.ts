// The pieces for building another `Host`, as `@keelson/cluster` does. An application needs none of them.
export {
  abortLane,
  awaitAnswer,
  checkSend,
  checkWhole,
  errorReporter,
  type FollowedSession,
  type Follower,
  missingAt,
  type Rest,
  readAnswer,
  retryAt,
  SessionDriver,
  type SessionDriverOptions,
  type View,
  type WatchSettings,
  watchLane,
} from "@keelson/host";
export { Backlog, toPromptMessage } from "@keelson/runtime";
export { checkName, toJson } from "@keelson/session";
