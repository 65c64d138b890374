import { AgentHarness, type AgentOptions, type ModelIdentity, memoryRepo } from "keelson";
import type { AgentFlags } from "../options.ts";
import { loadAgentFile } from "./agent-file.ts";
import { connectServers } from "./mcp.ts";
import { type ChosenModel, chooseModel } from "./model.ts";

/** An agent that is ready to run. */
export interface LoadedAgent {
  readonly options: AgentOptions & ChosenModel;
  /** Disconnects from its MCP servers. */
  close(): Promise<void>;
}

/**
 * Builds and checks the agent that the flags describe. Call it before creating a store, so that a refusal writes
 * nothing.
 * @param lastUsed The model to fall back on.
 */
export async function loadAgent(flags: AgentFlags, lastUsed?: ModelIdentity): Promise<LoadedAgent> {
  const own = flags.agent ? await loadAgentFile(flags.agent) : {};
  const agent = await withServers({ ...own, ...(await chooseModel(own, flags, lastUsed)) }, flags);
  try {
    await check(agent.options);
  } catch (error) {
    await agent.close();
    throw error;
  }
  return agent;
}

/** An agent with the tools of the servers of `--mcp`, and the means to disconnect from those. */
export async function withServers<Options extends AgentOptions>(own: Options, flags: AgentFlags) {
  const servers = await connectServers(flags.mcp ?? []);
  const close = async () => void (await Promise.all(servers.map((server) => server.close())));
  const added = servers.flatMap((server) => server.tools);
  const options = {
    ...own,
    tools: [...(own.tools ?? []), ...added],
    activeToolNames: Array.isArray(own.activeToolNames)
      ? [...own.activeToolNames, ...added.map(({ name }) => name)]
      : own.activeToolNames,
  };
  return { options, close };
}

/** Only a harness knows which options it takes, so one is tried on a session that is thrown away. */
async function check(options: AgentOptions): Promise<void> {
  const repo = await memoryRepo();
  const { harness } = await AgentHarness.create({ ...options, session: await repo.create() });
  await harness.close();
}
