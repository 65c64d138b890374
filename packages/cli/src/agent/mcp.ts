import type { McpServer, McpTransport } from "@keelson/mcp";
import { split } from "shlex";
import { CommandError } from "../errors.ts";
import { loadOptional } from "../optional.ts";

/** Connects to the servers of `--mcp`: to all of them, or to none. */
export async function connectServers(values: readonly string[]): Promise<McpServer[]> {
  if (values.length === 0) return [];
  const transports = values.map(parseServer);
  const { connectMcp } = await loadOptional("@keelson/mcp", "--mcp", () => import("@keelson/mcp"));
  const attempts = await Promise.allSettled(transports.map((transport) => connectMcp(transport)));
  const servers = attempts.flatMap((attempt) => (attempt.status === "fulfilled" ? attempt.value : []));
  const failure = attempts.find((attempt) => attempt.status === "rejected");
  if (!failure) return servers;
  await Promise.all(servers.map((server) => server.close()));
  throw failure.reason;
}

function parseServer(value: string): McpTransport {
  if (/^https?:\/\//i.test(value.trim())) return { url: value.trim() };
  try {
    const [command = "", ...args] = split(value);
    return { command, args };
  } catch (cause) {
    throw new CommandError("The command line of --mcp ends inside a quote or an escape. Close it.", {
      cause,
    });
  }
}
