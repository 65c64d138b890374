import { piModels } from "@keelson/pi-ai";
import {
  type AgentHarnessConstructor,
  type AgentHarnessOptions,
  checkAgent as check,
  AgentHarness as Harness,
} from "@keelson/runtime";

/** Runs agents on one session. It is also that session's `main` lane. */
export type AgentHarness = Harness;

/** Where harnesses come from. */
export const AgentHarness: AgentHarnessConstructor = {
  create: (options: AgentHarnessOptions, context) =>
    Harness.create({ ...options, models: options.models ?? piModels() }, context),
};

/** Says which of a session's unfinished work this agent could not finish. It writes nothing, so give it a read-only view. */
export const checkAgent: typeof check = (session, options, context) =>
  check(session, { ...options, models: options.models ?? piModels() }, context);
