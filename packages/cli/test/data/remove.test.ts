import { unwrap } from "keelson";
import { expect } from "vitest";
import { agentWith, join } from "../../../cluster/test/support.ts";
import { gate, tempDir, tool } from "../../../keelson/test/support.ts";
import { usePostgres } from "../../../storage-postgres/test/setup.ts";
import { runInProcess } from "../in-process.ts";

const { postgres, test } = usePostgres("the test of rm beside a worker");

test("rm --force stops a session that a worker is running", async () => {
  const url = postgres.newUrl();
  const started = gate();
  const work = tool("work", (_args, call) => started.resolve(call.signal) ?? new Promise(() => {}));
  const worker = await join(url, { agent: agentWith([work]) });
  unwrap(await worker.send("s", "use work"));
  const signal = await started;
  const rm = (...args) => runInProcess(tempDir(), ["rm", "s", "--store", url, ...args]);

  expect(await rm()).toMatchObject({ code: 1, stderr: expect.stringMatching(/add --force/) });
  const { code, stdout } = await rm("--force", "--json");
  expect([code, JSON.parse(stdout)]).toEqual([0, { sessionId: "s", deleted: true }]);
  expect([signal.aborted, await worker.repo.list(), worker.errors]).toEqual([true, [], []]);
});
