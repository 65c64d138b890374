// The pieces for building an add-on, such as another `Host`. An application needs none of them.
export {
  abortLane,
  awaitAnswer,
  checkSend,
  checkWhole,
  chosenLane,
  closeTimeout,
  errorReporter,
  type FollowedSession,
  type Follower,
  missingAt,
  type Rest,
  readAnswer,
  refuseAbort,
  refuseDecision,
  retryAt,
  SessionDriver,
  type SessionDriverOptions,
  type View,
  type WatchSettings,
  watchLane,
} from "@keelson/host";
export { Backlog, toPromptMessage } from "@keelson/runtime";
export { checkName, checkOptions, enterContext, toJson } from "@keelson/session";
