export * from "./crash-at-every-commit.ts";
export { type FakeClock, fakeClock } from "./fake-clock.ts";
export { catchUp } from "./fake-time.ts";
export * from "./harness-trial.ts";
export { type ReplayOptions, replayRun } from "./replay/replay-run.ts";
export type { ReplayDifference, ReplayReport } from "./replay/report.ts";
export { brokenRule } from "./request-rules.ts";
export * from "./scripted-models.ts";
export { type Crash, overriding, type Trial } from "./trial.ts";
