// A batch of research jobs, each with a subagent, a budget and a typed result.
// Run it with: npx tsx docs/examples/research-batch.ts research.db
// Kill it at any point and run it again: finished jobs give their stored results, and the others go on.
import { createHost, defineTool, hasEnded, messageText, sqliteRepo, subagent, unwrap } from "keelson";
import { scriptedModels } from "keelson/testing";
import { z } from "zod";

const search = defineTool({
  name: "search",
  description: "Search the archive",
  parameters: z.object({ query: z.string() }),
  replay: "safe",
  execute: ({ query }) => {
    console.log(`Searching for ${query}`);
    return `archive/${query}.txt`;
  },
});

const librarian = subagent({
  name: "librarian",
  description: "Finds sources on a topic",
  systemPrompt: "Find sources with the search tool.",
  tools: [search],
  output: z.array(z.string()),
});

const Report = z.object({ verdict: z.enum(["covered", "open"]), sources: z.array(z.string()) });

// Stands in for a provider. For a real one, give `model` in place of `models`.
const models = scriptedModels(({ messages, tools }) => {
  const [task = "", , found] = messages.map(messageText);
  const isLibrarian = tools[0]?.name === "search";
  if (found) return isLibrarian ? `["${found}"]` : `{"verdict":"covered","sources":${found}}`;
  const [name, field] = isLibrarian ? (["search", "query"] as const) : (["librarian", "task"] as const);
  return { toolCalls: [{ name, args: { [field]: task } }] };
});

const repo = await sqliteRepo(process.argv[2] ?? "research.db");
const host = createHost({ repo, agent: () => ({ models, tools: [librarian] }), concurrency: 2 });

const jobs = ["tides", "keels", "rigging"].map(async (topic) => {
  const request = { prompt: topic, operationId: "report", output: Report, limits: { maxCostUsd: 0.5 } };
  const outcome = unwrap(await host.use(`research/${topic}`, (harness) => harness.prompt(request)));
  const report = hasEnded(outcome) ? outcome.output : undefined;
  return `${topic}: ${report ? `${report.verdict}, see ${report.sources.join(", ")}` : outcome.kind}`;
});
console.log((await Promise.all(jobs)).join("\n"));

await host.close();
await repo.close();
