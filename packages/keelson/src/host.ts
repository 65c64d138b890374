import { createHost as create, type HostOptions, type LocalHost } from "@keelson/host";
import { piModels } from "@keelson/pi-ai";
import type { ToolList } from "@keelson/runtime";

/** Takes charge of a store's sessions, and starts on their pending work. It keeps the process alive until `close`. */
export function createHost<
  ToolContext = unknown,
  Tools extends ToolList<ToolContext> = ToolList<ToolContext>,
>(options: HostOptions<ToolContext, Tools>): LocalHost;
export function createHost(options: HostOptions): LocalHost {
  const { agent } = options;
  return create({ ...options, agent: typeof agent === "function" ? withDefaultModels(agent) : agent });
}

/** Gives an agent the default model port, unless it has its own. */
export function withDefaultModels(agent: HostOptions["agent"]): typeof agent {
  const models = piModels();
  return async (sessionId) => {
    const own = await agent(sessionId);
    return { ...own, models: own?.models ?? models };
  };
}
