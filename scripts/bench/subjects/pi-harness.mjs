import { AgentHarness, BACKGROUND_CONTEXT as context, JsonlSessionRepo } from "@earendil-works/pi-agent-core";
import { NodeExecutionEnv } from "@earendil-works/pi-agent-core/node";
import * as piAi from "@earendil-works/pi-ai";
import { createNodeSqliteFactory, SqliteSessionRepo } from "@earendil-works/pi-session-backend-sqlite-node";
import { filler, KILOBYTE, MODEL, piModelsOf, plain, TOOL } from "../script.mjs";

async function attach({ directory, store, plan }) {
  const repo =
    store === "jsonl"
      ? new JsonlSessionRepo({
          fileSystem: new NodeExecutionEnv({ cwd: directory }),
          sessionsRoot: directory,
        })
      : new SqliteSessionRepo({ directory, databaseFactory: createNodeSqliteFactory() });
  const [found] = await repo.list(undefined, context);
  const session = await (found ? repo.open(found, context) : repo.create({ cwd: directory }, context));
  const execute = async () => ({ content: [{ type: "text", text: KILOBYTE }] });
  const { harness } = await AgentHarness.create(
    {
      session,
      models: piModelsOf(piAi, plan),
      model: MODEL,
      tools: [{ ...TOOL, label: TOOL.name, execute }],
      compaction: { enabled: false, reserveTokens: 1000, keepRecentTokens: 1000 },
    },
    context,
  );
  const close = async () => {
    await harness.close(context);
    await repo.close(context);
  };
  return { harness, close };
}

export async function open(options) {
  const { harness, close } = await attach(options);
  return {
    async lane(name) {
      const lane = await harness.lane(name, context);
      return {
        run: () => lane.prompt("Go", undefined, context),
        subscribe: async (heard) =>
          (await lane.watch(context)).start(({ event }) => event?.delta && heard(event.delta)),
        snapshot: async () => (await lane.watch(context)).snapshot.transcript.length,
        messages: async () =>
          (await lane.findEntries({ order: "oldestFirst" }, context)).map(({ message }) => plain(message)),
      };
    },
    close,
  };
}

export async function build(options, before, after) {
  const { harness, close } = await attach(options);
  const lane = await harness.lane("main", context);
  harness.hooks.on("before_compaction", () => ({
    compaction: { summary: "Summary", tokensBefore: 0, retainedTail: [] },
  }));
  for (let at = 0; at < before + after; at++) {
    if (at === before) await lane.compact(undefined, context);
    await lane.appendMessage(filler(), context);
  }
  await close();
}
