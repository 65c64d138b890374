import { createHost as create, type HostOptions, type LocalHost } from "@keelson/host";
import { piModels } from "@keelson/pi-ai";

/** Takes charge of a store's sessions, and starts on their pending work. It keeps the process alive until `close`. */
export function createHost<ToolContext = unknown>(options: HostOptions<ToolContext>): LocalHost {
  const { agent } = options;
  const models = piModels();
  const withModels: typeof agent = async (sessionId) => {
    const own = await agent(sessionId);
    return { ...own, models: own?.models ?? models };
  };
  return create({ ...options, agent: typeof agent === "function" ? withModels : agent });
}
