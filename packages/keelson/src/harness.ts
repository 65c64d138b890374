import { piModels } from "@keelson/pi-ai";
import {
  type AgentHarnessConstructor,
  type AgentHarnessOptions,
  AgentHarness as Harness,
} from "@keelson/runtime";

/** Runs agents on one session. It is also that session's `main` lane. */
export type AgentHarness = Harness;

/** Where harnesses come from. */
export const AgentHarness: AgentHarnessConstructor = {
  create: (options: AgentHarnessOptions, context) =>
    Harness.create({ ...options, models: options.models ?? piModels() }, context),
};
