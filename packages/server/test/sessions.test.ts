import { expect, onTestFinished, test, vi } from "vitest";
import { calls, served, tool, until } from "./support.ts";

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
