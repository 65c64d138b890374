import { createHash } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import type { Tool as McpTool } from "@modelcontextprotocol/client";
import { errorMessage, InvalidInput, type JsonObject, type Tool } from "keelson";
import { checkOptions, compileSchema } from "keelson/hosting";
import { McpCall } from "./call.ts";
import { Connection } from "./connection.ts";
import { McpUnavailable } from "./failures.ts";
import { checkTransport, type McpTransport } from "./transport-options.ts";

/** A tool as its server lists it. Its annotations are the server's own claims. */
export type McpToolInfo = McpTool;

/** What an application can decide about an MCP tool. */
export type McpToolPolicy = Pick<
  Tool<JsonObject>,
  "replay" | "approval" | "approvalTimeoutMs" | "timeoutMs" | "executionMode"
>;

/** The options of `connectMcp`. */
export type McpOptions = McpTransport & {
  /** Goes before each tool's name, to keep two servers apart. */
  readonly prefix?: string;
  /** Sets a tool's policy, or with `false` leaves it out. By default each is `replay: "never"`. */
  readonly configure?: (tool: McpToolInfo) => McpToolPolicy | false | undefined;
  /** Follows the server's list of tools. It is given the new list after each change, for a harness's `setTools`. */
  readonly onToolsChanged?: (tools: readonly Tool[]) => unknown;
};

/** A connected MCP server. */
export interface McpServer {
  /** The tools that it listed on connecting, or with `onToolsChanged` last. */
  readonly tools: readonly Tool[];
  /** Disconnects, and stops the server if this started it. */
  close(): Promise<void>;
}

/**
 * Connects to an MCP server, and gives its tools as Keelson tools.
 * @throws McpUnavailable
 */
export async function connectMcp(options: McpOptions): Promise<McpServer> {
  checkOptions(options, "connectMcp", [
    "command",
    "args",
    "env",
    "cwd",
    "url",
    "headers",
    "prefix",
    "configure",
    "onToolsChanged",
  ]);
  const { prefix: _prefix, configure: _configure, onToolsChanged, ...transport } = options;
  let listed: readonly McpTool[] = [];
  let tools: readonly Tool[] = [];
  let isQueued = false;

  /** Says whether the list has changed. */
  async function readList(): Promise<boolean> {
    const latest = await listTools(connection);
    if (isDeepStrictEqual(latest, listed)) return false;
    tools = latest.flatMap((info) => toTool(connection, info, options) ?? []);
    listed = latest;
    return true;
  }

  /** One reading at a time, so that an older list never replaces a newer one. A burst of changes is read once. */
  function follow(): void {
    if (isQueued) return;
    isQueued = true;
    const reread = async () => {
      isQueued = false;
      if (await readList()) await onToolsChanged?.(tools);
    };
    reading = reading.then(reread).catch((error: unknown) => {
      if (!connection.closed)
        warn(`A change of an MCP server's tools was not taken up: ${errorMessage(error)}`);
    });
  }

  const connection = new Connection(checkTransport(transport), onToolsChanged && follow);
  let reading: Promise<unknown> = readList();
  await reading.catch(async (error: unknown) => {
    await connection.close();
    throw error;
  });
  return {
    get tools() {
      return tools;
    },
    close: () => connection.close(),
  };
}

function listTools(connection: Connection): Promise<McpTool[]> {
  return connection.use(async ({ client }) => {
    // The SDK follows the list's pages.
    const { tools } = await client.listTools(undefined, { cacheMode: "refresh" }).catch((error: unknown) => {
      throw new McpUnavailable(
        `The MCP server did not list its tools (${connection.describe(error)}). Check its log.`,
      );
    });
    return tools;
  });
}

function toTool(
  connection: Connection,
  info: McpTool,
  { prefix = "", configure }: McpOptions,
): Tool | undefined {
  const policy = configure?.(info);
  const parameters = policy !== false && usableSchema(info);
  if (!parameters) return undefined;
  const tool: Tool<JsonObject> = {
    name: portableName(`${prefix}${info.name}`),
    description: info.description ?? info.title ?? "",
    parameters,
    ...(policy !== undefined && checkPolicy(policy)),
    execute: (args, call) => new McpCall(connection, info, call, tool.replay === "safe").run(args),
  };
  return tool;
}

/** The application cannot mend a server's schema, so one that a harness would refuse must not cost it the other tools. */
function usableSchema({ name, inputSchema }: McpTool): object | undefined {
  const problemWith = (schema: object) => {
    try {
      return void compileSchema(schema, "Its input schema");
    } catch (error) {
      return errorMessage(error instanceof Error ? (error.cause ?? error) : error);
    }
  };
  if (!problemWith(inputSchema)) return inputSchema;
  // A pattern in the dialect of the server's own language is left for the server to check.
  const loose: object = JSON.parse(JSON.stringify(inputSchema), (key, value: unknown) =>
    key === "pattern" && typeof value === "string" && problemWith({ type: "string", pattern: value })
      ? undefined
      : value,
  );
  const problem = problemWith(loose);
  if (!problem) return loose;
  warn(
    `The MCP tool ${name} is left out, because its input schema cannot be used (${problem}). Tell its server's makers.`,
  );
  return undefined;
}

function warn(message: string): void {
  process.emitWarning(message, "KeelsonWarning");
}

/** A policy that was ignored could be an approval. */
function checkPolicy(policy: McpToolPolicy): McpToolPolicy {
  if (policy instanceof Promise) {
    throw new InvalidInput("configure gave a promise. Make it return the tool's policy at once.");
  }
  return checkOptions(policy, "an MCP tool's policy", [
    "replay",
    "approval",
    "approvalTimeoutMs",
    "timeoutMs",
    "executionMode",
  ]);
}

/** MCP allows names that providers refuse. A hash keeps two such names apart, and the same after a restart. */
function portableName(name: string): string {
  if (/^[\w-]{1,64}$/.test(name)) return name;
  return `${name.replace(/[^\w-]/g, "_").slice(0, 57)}_${createHash("sha256").update(name).digest("hex").slice(0, 6)}`;
}
