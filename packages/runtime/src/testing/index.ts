export * from "./crash-at-every-commit.ts";
export * from "./fake-clock.ts";
export { brokenRule } from "./request-rules.ts";
export * from "./scripted-models.ts";
export type { Crash, CrashScenario, CrashTrial } from "./trial.ts";
