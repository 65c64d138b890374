import { join } from "node:path";
import { BACKGROUND_CONTEXT as context } from "@earendil-works/chord/context";
import { createRegistry, defineExtension, defineTool, Harness } from "@earendil-works/pi-durable";
import { openNodeJsonlStorage } from "@earendil-works/pi-durable/storage/jsonl/node";
import { openNodeSqliteStorage } from "@earendil-works/pi-durable/storage/sqlite/node";
import { num, obj } from "@earendil-works/pi-schema";
import * as piAi from "pi-ai-next";
import { filler, KILOBYTE, MODEL, piModelsOf, plain, TOOL } from "../script.mjs";

const agent = { model: { provider: MODEL.provider, modelId: MODEL.id } };

async function attach({ directory, store, plan }) {
  const storage = await (store === "jsonl"
    ? openNodeJsonlStorage(directory, context)
    : openNodeSqliteStorage(join(directory, "store.db")));
  const execute = async () => ({ output: [{ type: "text", text: KILOBYTE }] });
  const registry = createRegistry();
  registry.install(
    defineExtension({
      name: "bench",
      tools: [defineTool({ ...TOOL, parameters: obj({ turn: num() }), execute })],
    }),
  );
  return Harness.open(
    storage,
    { models: piModelsOf(piAi, plan), registry, settings: { compaction: { enabled: false } } },
    context,
  );
}

/** It finds conversations by id, so the ids outlive a close here. */
const ids = new Map();

export async function open(options) {
  const harness = await attach(options);
  async function conversation(name) {
    if (name === "main") return harness.root(context, { agent });
    if (ids.has(name)) return harness.conversation(ids.get(name), context);
    const created = await harness.createConversation({ ownership: { kind: "ownerless" }, agent }, context);
    ids.set(name, created.id);
    return created;
  }
  return {
    async lane(name) {
      const lane = await conversation(name);
      return {
        run: async () => (await lane.submit({ type: "input", content: "Go" }, context)).wait(context),
        // It publishes the text so far every 100 ms, and no single deltas.
        subscribe: async () => (await lane.watch(context)).start(async () => {}),
        snapshot: async () => (await lane.watch(context)).value.entries.length,
        messages: async () => (await lane.context(context)).messages.map(plain),
      };
    },
    close: () => harness.close(context),
  };
}

export async function build(options, before, after) {
  const harness = await attach(options);
  const root = await harness.root(context, { agent });
  for (let at = 0; at < before + after; at++) {
    if (at === before) await root.reset("Summary", context);
    await root.commit((tx) => tx.appendEntry(root.id, { kind: "pi.user", model: [filler()] }), context);
  }
  await harness.close(context);
}
