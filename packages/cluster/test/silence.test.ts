import { connect } from "@keelson/cluster/internal";
import { Repo } from "keelson";
import { expect, onTestFinished, vi } from "vitest";
import { startProxy } from "../../storage-postgres/test/proxy.ts";
import { eventually, usePostgres } from "../../storage-postgres/test/setup.ts";

const { postgres, test } = usePostgres("the tests of silent connections");

/** Has a node's hint line time out while a call waits on another connection, and then lets that call's answer through. */
async function callBesideSilence(prepare: (repo: Repo) => unknown) {
  const proxy = await startProxy(postgres.newUrl());
  const { store, jobs, sessions, hintLine } = await connect(proxy.url, { leaseMs: 600_000 }, () => {});
  const repo = new Repo(store);
  onTestFinished(async () => {
    vi.useRealTimers();
    await Promise.all([hintLine.close(), repo.close()]);
  });
  await Promise.all([jobs.stop(), hintLine.listen(), prepare(repo)]);

  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  proxy.onRequest = (request) => (/LISTEN|unanswered/.test(request.toString()) ? "hold" : undefined);
  const [call, listening] = [sessions.stamps(["unanswered"]), hintLine.listen()];
  const outcomes = Promise.allSettled([call, listening]);
  await eventually(() => expect(proxy.held).toHaveLength(2));
  proxy.onRequest = () => undefined;
  vi.advanceTimersByTime(10_000);
  vi.useRealTimers();
  await expect(listening).rejects.toMatchObject({ name: "StoreFailed" });
  for (const deliver of proxy.held) deliver();

  expect(await sessions.stamps(["later"])).toHaveLength(1);
  return (await outcomes)[0];
}

test("a node with no lease gives up its connections when the one that it listens on falls silent", async () => {
  expect(await callBesideSilence(() => {})).toMatchObject({ reason: { name: "StoreFailed" } });
});

test("a node with a lease keeps them for as long as that lasts", async () => {
  expect(await callBesideSilence((repo) => repo.create())).toMatchObject({ status: "fulfilled" });
});
