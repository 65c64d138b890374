import { AgentHarness } from "@keelson/runtime";
import { scriptedModels } from "@keelson/runtime/testing";
import { memoryRepo, unwrap } from "@keelson/session";
import { expect, onTestFinished, test, vi } from "vitest";
import { inFormat1 } from "../../runtime/test/format-1.ts";
import { BACKENDS, lastText, obedient, tool, until } from "../../runtime/test/support.ts";
import { approvalOf, hosting, send } from "./support.ts";

const options = { tools: [tool("pay", () => "paid", { approval: true })] };
const script = (request) => (lastText(request) === "fail" ? { error: "No." } : obedient(request));

/** Sets the time that stores go by. */
function useTime(time) {
  const now = vi.spyOn(Date, "now").mockReturnValue(time);
  onTestFinished(() => now.mockRestore());
  return (later) => now.mockReturnValue(later);
}

test.each(BACKENDS)("on %s, a list follows a host's work, and a visit is not activity", async (backend) => {
  const site = await hosting(backend);
  const host = site.start({ script, options, idleMs: 0 });
  const setTime = useTime(1000);
  await (await send(host, "failed", "fail")).answer();
  await site.allClosed();
  setTime(2000);
  await send(host, "asks", "call pay");
  const { invocationId } = await approvalOf(host, "asks");
  await site.allClosed();

  setTime(3000);
  for (const id of ["asks", "failed"]) await host.use(id, () => {});
  await site.allClosed();
  const opens = site.opened.length + site.viewed.length;
  expect(await site.repo.list({ order: "oldest" })).toEqual([
    { id: "failed", createdAt: 1000, activeAt: 1000, pending: false, status: "idle", lastRunFailed: true },
    { id: "asks", createdAt: 2000, activeAt: 2000, pending: true, status: "waiting", lastRunFailed: false },
  ]);
  expect(site.opened.length + site.viewed.length).toBe(opens);

  unwrap(await host.approve("asks", invocationId));
  await site.allClosed();
  expect(await site.repo.list({ activeSince: 3000 })).toMatchObject([{ id: "asks", status: "idle" }]);
});

test("main's last run has failed until its next run begins, whatever else happens", async () => {
  const repo = memoryRepo();
  const attach = async () => {
    const session = await repo.open("s", { create: true });
    return (await AgentHarness.create({ session, models: scriptedModels(script) })).harness;
  };
  const hasFailed = async () => (await repo.list())[0].lastRunFailed;
  let harness = await attach();
  await (await harness.lane("side")).prompt("fail");
  expect(await hasFailed()).toBe(false);
  await harness.prompt("fail");
  await (await harness.lane("side")).prompt("Hi");
  expect(await hasFailed()).toBe(true);
  await harness.prompt("Hi");
  expect(await hasFailed()).toBe(false);

  await harness.prompt("fail");
  unwrap(await harness.navigateTree(null));
  expect(await hasFailed()).toBe(true);
  await harness.close();
  harness = await attach();
  unwrap(await harness.accept({ kind: "prompt", prompt: "Hi" }));
  expect(await repo.list()).toMatchObject([{ status: "resumable", lastRunFailed: false }]);
  await harness.close();
});

test("a host that only brings a waiting session of format 1 up to date leaves its activity alone", async () => {
  const [source, site] = [memoryRepo(), await hosting()];
  const session = await source.create({ id: "s" });
  const { harness } = await AgentHarness.create({ session, models: scriptedModels(script), ...options });
  await harness.prompt("call pay");
  await harness.close();
  const records = await inFormat1(source.export("s"));
  const setTime = useTime(1000);
  await site.repo.import("s", records);

  setTime(2000);
  site.start({ script, options, idleMs: 0 });
  await until(async () => expect(await site.repo.scanIndex({ prefix: "due/" })).toEqual([]));
  await site.allClosed();
  expect(await site.repo.list()).toMatchObject([{ status: "waiting", activeAt: 1000 }]);
});
