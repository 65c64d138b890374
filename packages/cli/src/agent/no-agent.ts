import type { AgentOptions } from "keelson";

/** For commands that decide or wind down. With no model or tool to find, nothing can start. */
export const NO_AGENT: AgentOptions = {
  model: { provider: "none", id: "none", api: "none", contextWindow: 1, maxTokens: 1 },
  models: {
    find: () => undefined,
    stream: () => Promise.reject(new Error("This command has no model. Resume the run with its agent.")),
  },
};
