import { type Command, Option } from "commander";
import { createHost, errorMessage } from "keelson";
import { loadAgent } from "../agent/load-agent.ts";
import { openCluster } from "../cluster.ts";
import { loadOptional } from "../optional.ts";
import {
  type AgentFlags,
  addAgentOptions,
  notBlank,
  repeated,
  storeOption,
  wholeNumber,
} from "../options.ts";
import { note, print } from "../output.ts";
import { stopRequested } from "../signals.ts";
import { parseStore, withStore } from "../store.ts";
import { oneLine } from "../text.ts";

interface ServeFlags extends AgentFlags {
  readonly store: string;
  readonly port: number;
  readonly host?: string;
  readonly token?: string;
  readonly allowHost?: readonly string[];
  readonly allowOrigin?: readonly string[];
}

/** `keelson serve`. */
export function addServe(program: Command): void {
  const command = program
    .command("serve")
    .description("serve a store over HTTP, with an inspector; without an agent it only shows the store")
    .addOption(storeOption())
    .option("--port <number>", "the port, or 0 for any free one", wholeNumber(0, 65_535), 4100)
    .option("--host <address>", "the address to listen on (default: 127.0.0.1)", notBlank)
    .addOption(new Option("--token <token>", "the bearer token (default: a new one)").env("KEELSON_TOKEN"))
    .option("--allow-host <name>", "another name that the server is reached by (repeatable)", repeated)
    .option("--allow-origin <origin>", "another origin whose pages may call it (repeatable)", repeated);
  addAgentOptions(command).action(serveStore);
}

async function serveStore(flags: ServeFlags): Promise<void> {
  const { serve } = await loadOptional("@keelson/server", "keelson serve", () => import("@keelson/server"));
  const agent =
    (flags.agent ?? flags.model ?? flags.fallback ?? flags.baseUrl ?? flags.mcp)
      ? await loadAgent(flags)
      : undefined;
  const onError = (error: unknown, sessionId?: string) =>
    note(
      oneLine(`keelson: ${sessionId === undefined ? "" : `session ${sessionId}: `}${errorMessage(error)}`),
    );
  const { port, host: hostname, token, allowHost: allowedHosts, allowOrigin: allowedOrigins } = flags;
  const options = { port, hostname, token, allowedHosts, allowedOrigins, onError };

  try {
    await withStore(flags.store, { create: agent !== undefined }, async (repo) => {
      // A host resumes pending work at once, so a port that is taken must be found out before there is one.
      if (agent) await (await serve({ ...options, repo })).close();
      const stopped = stopRequested();
      const hosting = agent && { agent: () => agent.options, onError };
      const shared = parseStore(flags.store).kind === "postgres";
      const host =
        hosting && (shared ? await openCluster(flags.store, hosting) : createHost({ repo, ...hosting }));
      try {
        const server = await serve(host ? { ...options, host } : { ...options, repo });
        // A token that was given is a secret that logs need not hold.
        print(token === undefined ? `${server.url}/#token=${server.token}` : server.url);
        note(
          `${host ? "Serving" : "Showing, read-only,"} the inspector there and the API under /api. Ctrl-C stops it.`,
        );
        await stopped;
        await server.close();
      } finally {
        await host?.close();
      }
    });
  } finally {
    await agent?.close();
  }
}
