import { AgentHarness, memoryRepo, unwrap } from "keelson";
import { scriptedModels } from "keelson/testing";

/** The ways in which a tool's result can be large. */
export const KINDS = {
  details: (filler) => ({ details: { filler } }),
  text: (filler) => ({ content: [{ type: "text", text: filler }] }),
  image: (filler) => ({ content: [{ type: "image", mimeType: "image/png", data: filler }] }),
};

/**
 * Stores a session whose one run has `count` results of `bytes` each, of the `kinds` in turn. A real run is made with
 * small results, and they grow as it is imported. So no limit of the runtime applies, as none did in 0.1.0.
 * With `open`, the run ends in a call that waits for approval.
 */
export async function storeLargeRun(repo, id, { count, bytes, kinds = Object.keys(KINDS), open = false }) {
  const tool = (name, more) => ({
    name,
    description: name,
    parameters: { type: "object" },
    execute: () => "ok",
    ...more,
  });
  const call = (name) => ({ toolCalls: [{ name, args: {} }] });
  const reply = (_, index) => (index < count ? call("fetch") : open ? call("publish") : "Done.");
  const source = await memoryRepo();
  const { harness } = await AgentHarness.create({
    session: await source.create({ id }),
    models: scriptedModels(reply, { check: false }),
    tools: [tool("fetch"), tool("publish", { approval: true })],
    limits: { maxTurns: count + 1 },
  });
  const { runId } = unwrap(await harness.prompt("Fetch them all"));
  await harness.close();

  const resultIds = [];
  async function* enlarged() {
    for await (const record of source.export(id)) {
      const message = record.entry?.message;
      if (message?.role !== "toolResult") yield record;
      else {
        const large = KINDS[kinds[resultIds.length % kinds.length]](`${resultIds.length}`.padEnd(bytes, "A"));
        resultIds.push(record.entry.id);
        yield { ...record, entry: { ...record.entry, message: { ...message, ...large } } };
      }
    }
  }
  await repo.import(id, enlarged());
  await source.close();
  return { runId, resultIds };
}
