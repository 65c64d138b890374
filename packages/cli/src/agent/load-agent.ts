import type { AgentOptions, ModelIdentity } from "keelson";
import type { AgentFlags } from "../options.ts";
import { loadAgentFile } from "./agent-file.ts";
import { type ChosenModel, chooseModel } from "./model.ts";

/** An agent that is ready to run. */
export interface LoadedAgent {
  readonly options: AgentOptions & ChosenModel;
  /** Disconnects from its MCP servers. */
  close(): Promise<void>;
}

/**
 * Builds the agent that the flags describe. Call it before opening a store, so that a refusal writes nothing.
 * @param lastUsed The model to fall back on.
 */
export async function loadAgent(flags: AgentFlags, lastUsed?: ModelIdentity): Promise<LoadedAgent> {
  const own = flags.agent ? await loadAgentFile(flags.agent) : {};
  const chosen = await chooseModel(own, flags, lastUsed);
  return { options: { ...own, ...chosen }, close: async () => {} };
}
