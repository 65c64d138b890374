import { expect, onTestFinished, test, vi } from "vitest";
import { calls, clientUnder, served, tool, until } from "./support.ts";

test("sessions are filtered and paged by activity, and one that waits or is idle is not opened", async () => {
  const tools = [tool("refund", () => "ok", { approval: true })];
  const { client, host } = await served([calls("refund"), { error: "No." }, "Done"], { agent: { tools } });
  const now = vi.spyOn(Date, "now").mockReturnValue(1000);
  onTestFinished(() => now.mockRestore());
  await client.send("b/asks", "Go");
  await until(client, "b/asks", ({ operation }) => operation?.status === "waiting");
  for (const [id, time] of [
    ["c/failed", 2000],
    ["a/done", 3000],
  ]) {
    now.mockReturnValue(time);
    await (await host.send(id, "Go")).value.answer();
  }

  const open = vi.spyOn(host.repo, "open");
  const ids = async (query) => (await client.sessions(query)).sessions.map(({ id }) => id);
  const first = await client.sessions({ order: "newest", limit: 2 });
  expect(first.sessions).toMatchObject([
    { id: "a/done", status: "idle", activeAt: 3000, lastRunFailed: false },
    { id: "c/failed", status: "idle", activeAt: 2000, lastRunFailed: true },
  ]);
  expect(await client.sessions({ order: "newest", cursor: first.cursor })).toEqual({
    sessions: [expect.objectContaining({ id: "b/asks", status: "waiting" })],
  });
  expect(await ids({ status: ["waiting", "aborting"] })).toEqual(["b/asks"]);
  expect(await ids({ lastRunFailed: false, order: "oldest" })).toEqual(["b/asks", "a/done"]);
  expect(await ids({ activeSince: new Date(2000), activeBefore: 3000 })).toEqual(["c/failed"]);
  expect(open).not.toHaveBeenCalled();
  for (const query of [{ order: "newest", cursor: "a/done" }, { status: "failed" }, { order: "latest" }])
    await expect(client.sessions(query)).rejects.toMatchObject({ status: 400 });
});

test("no cursor leads a confined caller out of its prefix, or tells it of another's session", async () => {
  const { host, client: operator } = await served(() => "Done");
  for (const id of ["a/1", "m/1", "z/1", "m/é 2", "a/2", "m/3", "z/2"])
    await (await host.send(id, "Go")).value.answer();
  const client = clientUnder(host, () => ({ prefix: "m/", mayOperate: true }));
  for (const order of ["id", "newest", "oldest"]) {
    const all = (await operator.sessions({ order })).sessions.map(({ id }) => id);
    for (let limit = 1; limit < all.length; limit++) {
      const walked = [];
      let { cursor } = await operator.sessions({ order, limit });
      while (cursor) {
        const page = await client.sessions({ order, cursor, limit: 1 });
        walked.push(...page.sessions.map(({ id }) => id));
        cursor = page.cursor;
        if (cursor) expect(cursor).toContain("m/");
      }
      expect(walked).toEqual(all.slice(limit).filter((id) => id.startsWith("m/")));
    }
  }
  const { cursor } = await operator.findRuns({ limit: 1 });
  const { runs } = await client.findRuns({ cursor });
  expect(runs.map(({ sessionId }) => sessionId).sort()).toEqual(["m/1", "m/3", "m/é 2"]);
});
