export * from "@keelson/host/testing";
export {
  brokenRule,
  type Crash,
  type CrashOptions,
  type CrashReport,
  CrashTestFailed,
  type FakeClock,
  fakeClock,
  type ReplayDifference,
  type ReplayOptions,
  type ReplayReport,
  type Script,
  type ScriptedCall,
  type ScriptedModels,
  type ScriptedOptions,
  type ScriptedReply,
  scriptedModels,
} from "@keelson/runtime/testing";
export { replayRun } from "./replay.ts";
