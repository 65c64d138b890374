import { join } from "node:path";
import { jsonlRepo, sqliteRepo, value } from "keelson";
import { expect, onTestFinished, test } from "vitest";
import { tempDir } from "../../../runtime/test/support.ts";

const options = { durability: "process" };

test.each([
  ["sqlite", () => sqliteRepo(join(tempDir(), "store.db"), options)],
  ["jsonl", () => jsonlRepo(tempDir(), options)],
])("a chain of commits, or of syncs with nothing to flush, lets timers run on %s", async (_, open) => {
  const repo = await open();
  onTestFinished(() => repo.close());
  const session = await repo.create();
  const { namespace, key } = value("app", "n");
  const commit = () => session.mutate((store) => store([{ type: "set", namespace, key, value: 1 }]));
  for (const step of [commit, () => session.sync()]) {
    let rang = false;
    setTimeout(() => (rang = true));
    // With no turn of the event loop, only the count would end this.
    for (let count = 0; count < 100_000 && !rang; count++) await step();
    expect(rang).toBe(true);
    await session.sync();
  }
});
