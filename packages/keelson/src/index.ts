export type * from "@keelson/core";
export {
  applyEvent,
  HarnessFault,
  hasEnded,
  modelName,
  nextResumeIdentityRequirement,
  operationStatus,
  readOperation,
  readResult,
  readSnapshots,
} from "@keelson/core";
export * from "@keelson/host";
export * from "@keelson/pi-ai";
export * from "@keelson/runtime";
export * from "@keelson/session";
export * from "@keelson/storage-jsonl";
export * from "@keelson/storage-sqlite";
export { AgentHarness } from "./harness.ts";
export { createHost } from "./host.ts";
