// An MCP server for what the reference server does not do: paged lists, odd names, dying, and logged cancels.
import { appendFileSync } from "node:fs";
import { Server } from "@modelcontextprotocol/server";
import { StdioServerTransport } from "@modelcontextprotocol/server/stdio";

const names = ["files.read", "files/read", "wait", "die", "env"];
const server = new Server({ name: "test", version: "1" }, { capabilities: { tools: {} } });

server.setRequestHandler("tools/list", ({ params }) => {
  const at = Number(params?.cursor ?? 0);
  const tool = { name: names[at], inputSchema: { type: "object" }, annotations: { idempotentHint: true } };
  return { tools: [tool], nextCursor: at + 1 < names.length ? String(at + 1) : undefined };
});

server.setRequestHandler("tools/call", async ({ params }, { mcpReq }) => {
  if (params.name === "die") process.exit(1);
  if (params.name === "wait") {
    appendFileSync(process.argv[2], "started\n");
    const { progressToken } = params._meta;
    await mcpReq.notify({
      method: "notifications/progress",
      params: { progressToken, progress: 1, message: "waiting" },
    });
    await new Promise((resolve) => mcpReq.signal.addEventListener("abort", resolve));
    appendFileSync(process.argv[2], "cancelled\n");
  }
  if (params.arguments?.reject) throw new Error(`Refused ${process.argv[3]}`);
  const text = params.name === "env" ? `${process.env.GIVEN} ${process.env.NOT_GIVEN}` : params.name;
  return { content: [{ type: "text", text }], isError: params.arguments?.fail };
});

await server.connect(new StdioServerTransport());
