import { basename, delimiter, dirname, relative } from "node:path";
import { join } from "shlex";
import type { AgentFlags } from "./options.ts";
import { DEFAULT_STORE } from "./store.ts";
import { hidePassword } from "./text.ts";

/** A session, and the store that it is in. */
export interface SessionRef {
  readonly store: string;
  readonly session: string;
}

/** A command on a session, to paste into the shell that this one ran in. */
export function commandLine(words: readonly string[], flags: SessionRef & AgentFlags): string {
  const { store, session, agent, model, baseUrl, mcp = [] } = flags;
  const implied = store === (process.env.KEELSON_STORE ?? DEFAULT_STORE);
  const options = [
    ["--session", session],
    ["--store", implied ? undefined : hidePassword(store)],
    ["--agent", agent],
    ["--model", model],
    ["--base-url", baseUrl && hidePassword(baseUrl)],
    ...mcp.map((server) => ["--mcp", hidePassword(server)]),
  ].filter((option): option is string[] => option[1] !== undefined);
  return join([...program(), ...words, ...options.flat()]);
}

function program(): string[] {
  const path = process.argv[1] ?? "keelson";
  // npm and npx add to the PATH of their children only.
  const onPath = !process.env.npm_execpath && process.env.PATH?.split(delimiter).includes(dirname(path));
  if (onPath) return [basename(path)];
  const nearby = relative(".", path);
  const shown = nearby.startsWith("..") ? path : `./${nearby}`;
  return path.endsWith(".js") ? ["node", shown] : [shown];
}
