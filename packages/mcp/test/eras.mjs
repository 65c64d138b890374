// A server on stdio, with the habit that its second argument names. It logs its own process id, and its helper's.
import { spawn } from "node:child_process";
import { appendFileSync, readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { PassThrough } from "node:stream";

const [log, habit] = process.argv.slice(2);
const note = (line) => appendFileSync(log, `${line}\n`);
const serverInfo = { name: "test", version: "1" };
const hello = { content: [{ type: "text", text: "Hello" }] };

note(process.pid);
if (habit === "stubborn") {
  setInterval(() => {}, 1000);
  process.on("SIGTERM", () => {});
}
if (habit === "helper" || habit === "heir") {
  const helper = spawn("sleep", ["600"], { stdio: habit === "heir" ? "inherit" : "ignore" });
  helper.unref();
  note(helper.pid);
}
const answer = habit === "new" || habit === "slow" ? await newServer() : oldServer;
createInterface(process.stdin).on("line", (line) => {
  const isProbe = line.includes("server/discover");
  if ((isProbe && habit === "exits") || line.includes('"dies"')) process.exit(1);
  // A slow start is over by the second try.
  const isIgnored = habit === "silent" || (habit === "slow" && !readFileSync(log).includes("ignored"));
  if (isProbe && isIgnored) note("ignored");
  else answer(line);
});

/** The official SDK's, for the protocol of 2026 alone. */
async function newServer() {
  const { McpServer } = await import("@modelcontextprotocol/server");
  const { StdioServerTransport, serveStdio } = await import("@modelcontextprotocol/server/stdio");
  const make = () => {
    const server = new McpServer(serverInfo);
    server.registerTool("hello", {}, () => hello);
    return server;
  };
  const input = new PassThrough();
  process.stdin.on("end", () => input.end());
  serveStdio(make, { transport: new StdioServerTransport(input, process.stdout), legacy: "reject" });
  return (line) => input.write(`${line}\n`);
}

/** One for the handshake of 2025, with no SDK, which takes longer to load than all else here. */
function oldServer(line) {
  const { id, method } = JSON.parse(line);
  const result = {
    initialize: { protocolVersion: "2025-06-18", capabilities: { tools: {} }, serverInfo },
    "tools/list": { tools: [{ name: "hello", inputSchema: { type: "object" } }] },
    "tools/call": hello,
  }[method];
  const body = result ? { result } : { error: { code: -32601, message: "Method not found" } };
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...body }));
}
