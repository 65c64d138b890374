// A server does not say beforehand which protocol it speaks. It is first asked in that of 2026, and the SDK goes on to
// the older handshake if the answer is an error or silence. Some servers need a fresh start instead: see `nextDialect`.
import {
  Client,
  type JSONRPCResponse,
  ProtocolError,
  SdkError,
  SdkErrorCode,
  SdkHttpError,
  SSEClientTransport,
  SseError,
  type Transport,
} from "@modelcontextprotocol/client";
import { TasksClientExtension } from "@modelcontextprotocol/client/ext/tasks";
import { HttpTransport } from "./http-transport.ts";
import { StdioTransport } from "./stdio-transport.ts";
import type { McpTransport, Texts } from "./transport-options.ts";

/** One session with a server. */
export interface Link {
  readonly client: Client;
  readonly tasks: TasksClientExtension;
}

/** What a link asks of its connection, and tells it. */
export interface LinkOwner {
  headers(): Texts | undefined;
  onStderr(text: string): void;
  readonly onToolsChanged?: () => void;
}

/** `patient` is `any` with the usual time for an answer. `sse` is the HTTP transport of 2024. */
type Dialect = "any" | "patient" | "handshake" | "sse";

/** How long a program may ignore the first question before it is taken for an older one. */
const PROBE_MS = 5000;
const SSE_ENDPOINT_MS = 10_000;
/** At its default of 10 MB, the SDK would end the server over a result that can be stored. */
const MAX_MESSAGE_BYTES = 2 ** 27;

/** @throws What the SDK threw, for the attempt that says most. */
export async function openLink(options: McpTransport, owner: LinkOwner): Promise<Link> {
  let failure: unknown;
  for (let dialect: Dialect | undefined = "any"; dialect; dialect = nextDialect(dialect, failure, options)) {
    try {
      return await attempt(dialect, options, owner);
    } catch (error) {
      if (dialect !== "sse") failure = error;
    }
  }
  throw failure;
}

function nextDialect(tried: Dialect, error: unknown, options: McpTransport): Dialect | undefined {
  if (tried === "sse" || tried === "patient") return undefined;
  if (error instanceof SdkHttpError && error.status < 500)
    return [400, 404, 405].includes(error.status) ? "sse" : undefined;
  if (tried === "handshake") return undefined;
  // A new program that was slow to start has been taken for an old one, and has refused the handshake.
  if (error instanceof ProtocolError) return "url" in options ? undefined : "patient";
  // Some older servers exit, or answer 500, at a first message that is not the handshake.
  return error instanceof SdkError && error.code !== SdkErrorCode.RequestTimeout ? "handshake" : undefined;
}

async function attempt(dialect: Dialect, options: McpTransport, owner: LinkOwner): Promise<Link> {
  const { onToolsChanged: onChanged } = owner;
  const tasks = new TasksClientExtension();
  const probe = dialect === "any" && "command" in options ? { timeoutMs: PROBE_MS } : {};
  const client = new LenientClient(
    { name: "keelson", version: "1" },
    {
      versionNegotiation: { mode: dialect === "any" || dialect === "patient" ? "auto" : "legacy", probe },
      extensions: [tasks],
      listChanged: onChanged && { tools: { autoRefresh: false, debounceMs: 0, onChanged } },
    },
  );
  const transport = transportFor(dialect, options, owner);
  try {
    await client.connect(transport);
  } catch (error) {
    await transport.close();
    throw error;
  }
  // That transport's answers all come on one stream, so none can come once it has broken.
  client.onerror = (error) => void (error instanceof SseError && client.close());
  return { client, tasks };
}

function transportFor(dialect: Dialect, options: McpTransport, owner: LinkOwner): Transport {
  if ("url" in options) {
    const Kind = dialect === "sse" ? SseTransport : HttpTransport;
    const requestInit = {
      get headers() {
        return owner.headers();
      },
    };
    return new Kind(new URL(options.url), { requestInit });
  }
  const { args = [], ...rest } = options;
  const transport = new StdioTransport({
    ...rest,
    args: [...args],
    stderr: "pipe",
    maxBufferSize: MAX_MESSAGE_BYTES,
  });
  transport.stderr?.on("data", (chunk) => owner.onStderr(String(chunk)));
  return transport;
}

/** The SDK would wait for ever on a stream that is not an MCP server's. */
class SseTransport extends SSEClientTransport {
  override start(): Promise<void> {
    return new Promise((resolve, reject) => {
      const timer = setTimeout(() => reject(new Error("The stream named no endpoint.")), SSE_ENDPOINT_MS);
      super
        .start()
        .then(resolve, reject)
        .finally(() => clearTimeout(timer));
    });
  }
}

/** Servers list `{}` or a bare union as a tool's input. Over one missing `type`, the SDK would refuse the whole list. */
class LenientClient extends Client {
  protected override _onresponse(response: JSONRPCResponse): void {
    const tools = "result" in response && response.result.tools;
    for (const tool of Array.isArray(tools) ? tools : [])
      if (tool?.name) tool.inputSchema = { type: "object", ...tool.inputSchema };
    super._onresponse(response);
  }
}
