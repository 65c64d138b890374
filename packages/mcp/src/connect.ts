import { createHash } from "node:crypto";
import { type Tool as McpTool, ProtocolError, SdkHttpError } from "@modelcontextprotocol/client";
import { InvalidInput, type JsonObject, type Tool, type ToolInvocation, type ToolResult } from "keelson";
import { checkOptions } from "keelson/hosting";
import { Connection, McpUnavailable } from "./connection.ts";
import { outcomeUnknown, toToolResult } from "./results.ts";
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
};

/** A connected MCP server. */
export interface McpServer {
  /** The tools that it listed on connecting. */
  readonly tools: readonly Tool[];
  /** Disconnects, and stops the server if this started it. */
  close(): Promise<void>;
}

/** The SDK gives up after a minute by default. Here a tool's own `timeoutMs` decides. */
const NO_TIMEOUT_MS = 2 ** 31 - 1;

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
  ]);
  const { prefix = "", configure, ...transport } = options;
  const connection = new Connection(checkTransport(transport));
  try {
    const client = await connection.client();
    // The SDK follows the list's pages.
    const listed = await client.listTools().catch((error: unknown) => {
      throw new McpUnavailable(
        `The MCP server did not list its tools (${connection.describe(error)}). Check its log.`,
      );
    });
    const tools = listed.tools.flatMap((info): Tool<JsonObject> | [] => {
      const policy = configure?.(info);
      if (policy === false) return [];
      return {
        name: portableName(`${prefix}${info.name}`),
        description: info.description ?? info.title ?? "",
        parameters: info.inputSchema,
        ...(policy !== undefined && checkPolicy(policy)),
        execute: (args, call) => callTool(connection, info, args, call),
      };
    });
    return { tools, close: () => connection.close() };
  } catch (error) {
    await connection.close();
    throw error;
  }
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

async function callTool(
  connection: Connection,
  info: McpTool,
  args: JsonObject,
  call: ToolInvocation,
): Promise<ToolResult> {
  const client = await connection.client();
  try {
    const result = await client.callTool(
      { name: info.name, arguments: args, _meta: { "keelson/invocationId": call.invocationId } },
      {
        signal: call.signal,
        timeout: NO_TIMEOUT_MS,
        // With the definition in hand, the SDK never sends a call a second time.
        toolDefinition: info,
        onprogress: ({ progress, total, message }) =>
          call.update({
            content: message ?? [progress, total].filter((n) => n !== undefined).join("/"),
            details: { progress, total },
          }),
      },
    );
    return toToolResult(result, (text) => connection.describe(text));
  } catch (error) {
    const text = connection.describe(error);
    if (error instanceof ProtocolError) return { content: text, isError: true };
    // A restarted server has forgotten the session, so the next call starts a new one.
    if (error instanceof SdkHttpError && (error.status === 404 || error.status === 400)) await client.close();
    return { content: outcomeUnknown(text), isError: true };
  }
}

/** MCP allows names that providers refuse. A hash keeps two such names apart, and the same after a restart. */
function portableName(name: string): string {
  if (/^[\w-]{1,64}$/.test(name)) return name;
  return `${name.replace(/[^\w-]/g, "_").slice(0, 57)}_${createHash("sha256").update(name).digest("hex").slice(0, 6)}`;
}
