// A server of the official SDK on stdio, with the habit that its second argument names. It logs each start.
import { appendFileSync, readFileSync } from "node:fs";
import { PassThrough } from "node:stream";

const [log, habit] = process.argv.slice(2);
appendFileSync(log, `${process.pid}\n`);
const { McpServer } = await import("@modelcontextprotocol/server");
const { StdioServerTransport, serveStdio } = await import("@modelcontextprotocol/server/stdio");

function make() {
  const server = new McpServer({ name: "test", version: "1" });
  server.registerTool("hello", {}, () => ({ content: [{ type: "text", text: "Hello" }] }));
  return server;
}

if (habit === "stubborn") {
  setInterval(() => {}, 1000);
  process.on("SIGTERM", () => {});
}
const input = new PassThrough();
process.stdin.on("end", () => input.end());
process.stdin.on("data", (line) => {
  const isProbe = line.includes("server/discover");
  if (isProbe && habit === "exits") process.exit(1);
  // A slow start is over by the second try.
  const isIgnored = habit === "silent" || (habit === "slow" && !readFileSync(log).includes("ignored"));
  if (isProbe && isIgnored) appendFileSync(log, "ignored\n");
  else input.write(line);
});
const transport = new StdioServerTransport(input, process.stdout);
if (habit === "exits" || habit === "silent") await make().connect(transport);
else serveStdio(make, { transport, legacy: "reject" });
