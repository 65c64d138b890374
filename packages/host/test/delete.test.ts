import { addresses, SET_ASIDE } from "@keelson/core/internal";
import { BACKGROUND_CONTEXT, SessionInUse, SessionNotFound, unwrap, write } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { answerText, BACKENDS, gate, history, tool, until } from "../../runtime/test/support.ts";
import { approvalOf, hosting, send } from "./support.ts";

const DELETED = { ok: true, value: { deleted: true } };
const NEVER = new Promise(() => {});
const ids = async ({ repo }) => (await repo.list()).map(({ id }) => id);
const failure = (promise) => promise.then(() => "no failure").catch((error) => error);
const refund = tool("refund", () => "done", { approval: true });

describe.each(BACKENDS)("host.delete on %s", (backend) => {
  test("stops a tool, ends those who wait and watch, and frees the id and the slot", async () => {
    const site = await hosting(backend);
    const [started, late] = [gate(), gate()];
    const work = tool("work", (_args, call) => started.resolve(call.signal) ?? late);
    const host = site.start({ options: { tools: [work] }, concurrency: 1 });
    const answer = failure((await send(host, "s", "call work")).answer());
    const signal = await started;
    const queued = await send(host, "s", "next");
    await send(host, "s", "later", { notBefore: site.clock.now() + 1000 });
    const watch = await host.watch("s");

    expect(await host.delete("s")).toEqual(DELETED);
    expect(signal.aborted).toBe(true);
    expect((await answer).message).toMatch(/"s" was deleted/);
    expect(await watch.ended).toBeInstanceOf(SessionNotFound);
    late.resolve("too late");
    await site.clock.advance(60_000);
    expect([await ids(site), await site.repo.scanIndex()]).toEqual([[], []]);
    expect((await host.delete("s")).error).toBeInstanceOf(SessionNotFound);

    expect(await answerText(await send(host, "s", "again"))).toBe("re: again");
    expect(await host.use("s", history)).toEqual(["user: again", "assistant: re: again"]);
    expect(await failure(queued.answer())).toBeInstanceOf(SessionNotFound);
    expect(site.errors).toEqual([]);
  });

  test("calls that do not wait for each other keep their order", async () => {
    const site = await hosting(backend);
    const host = site.start();
    await answerText(await send(host, "s", "old"));
    const [before, deleted, after] = [host.send("s", "before"), host.delete("s"), host.send("s", "after")];
    expect((await before).error).toBeInstanceOf(SessionNotFound);
    expect(await deleted).toEqual(DELETED);
    expect(await answerText(unwrap(await after))).toBe("re: after");
    expect(await host.use("s", history)).toEqual(["user: after", "assistant: re: after"]);
  });

  test("a call that waits for a slot does not make the session again", async () => {
    const site = await hosting(backend);
    const host = site.start({ concurrency: 1 });
    await answerText(await send(host, "s", "old"));
    const busy = gate();
    const holder = host.use("other", () => busy);
    const waiting = failure(host.use("s", history));
    expect(await host.delete("s")).toEqual(DELETED);
    busy.resolve();
    await holder;
    expect(await waiting).toBeInstanceOf(SessionNotFound);
    expect(await ids(site)).toEqual(["other"]);
  });

  test("work that ends after the delete does not lock the host out of the next session of that id", async () => {
    const site = await hosting(backend);
    const host = site.start();
    const [started, late] = [gate(), gate()];
    const used = failure(host.use("s", () => started.resolve() ?? late));
    await started;
    expect(await host.delete("s")).toEqual(DELETED);
    expect(await used).toBeInstanceOf(SessionNotFound);
    await (await site.repo.create({ id: "s" })).close();
    await site.clock.advance(1);
    late.resolve();
    await site.clock.advance(1);
    expect(await answerText(await send(host, "s", "new"))).toBe("re: new");
    await host.close();
    expect([site.open.size, site.clock.timers, site.errors]).toEqual([0, [], []]);
  });

  test("it waits for no agent and no handler that hangs, and a handler may call it", async () => {
    const site = await hosting(backend);
    const [asked, handled, deleted] = [gate(), gate(), gate()];
    await (await site.repo.create({ id: "hangs" })).close();
    const stuck = site.start({ agent: () => asked.resolve() ?? NEVER });
    const sent = stuck.send("hangs", "hello");
    await asked;
    expect(await stuck.delete("hangs")).toEqual(DELETED);
    expect((await sent).error).toBeInstanceOf(SessionNotFound);
    await stuck.close();

    const onResult = (_result, id) =>
      id === "own" ? host.delete(id).then(deleted.resolve) : (handled.resolve() ?? NEVER);
    const host = site.start({ onResult, concurrency: 1 });
    await send(host, "held", "hello");
    await handled;
    expect(await host.delete("held")).toEqual(DELETED);
    await send(host, "own", "hello");
    expect(await deleted).toEqual(DELETED);
    expect([await ids(site), site.errors]).toEqual([[], []]);
  });

  test("it runs none of the code of a session that is damaged or set aside", async () => {
    const site = await hosting(backend);
    const first = site.start({ options: { tools: [refund] } });
    for (const id of ["aside", "damaged"]) {
      await send(first, id, "call refund");
      await approvalOf(first, id);
    }
    await first.close();
    const spoil = async (id, change) => {
      const session = await site.repo.open(id);
      const runId = await session.getValue(addresses.pending("main"));
      await session.mutate((commit) => commit([change(runId)], BACKGROUND_CONTEXT));
      await session.close();
    };
    await spoil("damaged", (runId) => write.delete(addresses.state(runId)));
    await spoil("aside", () => write.set(SET_ASIDE, { at: 0, exits: 5, reason: "It kills." }));
    const host = site.start({ agent: () => expect.unreachable() });
    expect([await host.delete("aside"), await host.delete("damaged")]).toEqual([DELETED, DELETED]);
    expect([await ids(site), await site.repo.scanIndex(), site.errors]).toEqual([[], [], []]);
  });

  test("a session that another writer holds is left whole", async () => {
    const site = await hosting(backend);
    const session = await site.repo.create({ id: "s" });
    expect((await site.start().delete("s")).error).toBeInstanceOf(SessionInUse);
    await session.close();
    expect(await ids(site)).toEqual(["s"]);
  });

  test("followers on another host never take a new session of the same id for the old one", async () => {
    const site = await hosting(backend);
    const [host, other] = [0, 1].map(() => site.start({ options: { tools: [refund] }, idleMs: 0 }));
    await send(other, "s", "call refund", { id: "first" });
    await approvalOf(other, "s");
    await site.allClosed();
    const watch = await other.watch("s");
    const heard = [];
    watch.start((event) => heard.push(event));
    unwrap(await host.delete("s"));
    await answerText(await send(host, "s", "somebody else's"));
    let ended: unknown;
    void watch.ended.then((reason) => (ended = reason));
    await until(async () => {
      await site.clock.advance(5000);
      expect(ended).toBeInstanceOf(SessionNotFound);
    });
    expect(heard).toEqual([]);
  });

  test("the receipt of a continue does not wait in a new session of the same id", async () => {
    const site = await hosting(backend);
    const host = site.start();
    const first = await send(host, "s", "hello");
    await first.answer();
    const again = unwrap(await host.continue("s", { at: first.entryId }));
    unwrap(await host.delete("s"));
    await send(host, "s", "new");
    expect(await failure(again.result())).toBeInstanceOf(SessionNotFound);
  });
});
