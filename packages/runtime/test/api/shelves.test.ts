import { questionShelf, resultShelf } from "@keelson/runtime";
import { expect, test } from "vitest";
import { obedient, snapshotOf, tool, world } from "../machine/support.ts";

const tools = [
  tool("pay", () => "Paid", { approval: true, approvalTimeoutMs: 1000 }),
  tool("sign", undefined, { external: true }),
  tool("nap", (_, call) => call.waitFor("alarm"), { replay: "safe" }),
];

/** A harness with an outbox, and one of its shelves with the ids that a follower of it has heard. */
async function scene(shelfOf) {
  const site = world();
  const { harness, session } = await site.open(obedient, { tools, outbox: true });
  const [shelf, heard] = [shelfOf(session), []];
  shelf.follow((id) => heard.push(id));
  const ids = async () => (await shelf.list()).map(({ id }) => id);
  return { site, harness, shelf, heard, ids };
}

async function waitsAfter(lane, prompt) {
  await lane.prompt(prompt);
  return (await snapshotOf(lane)).operation.waits;
}

test("results are shelved oldest first, until each is acknowledged", async () => {
  const { harness, shelf, heard, ids } = await scene(resultShelf);
  for (const operationId of ["run", "run2", "a"]) await harness.prompt({ prompt: "Go", operationId });
  expect([heard, await ids()]).toEqual([["run", "run2", "a"], heard]);
  const results = await Promise.all(heard.map((id) => harness.getResult(id)));
  expect(await shelf.read("run")).toEqual({ item: results[0], seq: (await shelf.list())[0].seq });
  expect(await harness.unacknowledgedResults({ skip: 1 })).toEqual(results.slice(1));
  await shelf.acknowledge("run");
  expect([await shelf.read("run"), await ids()]).toEqual([undefined, ["run2", "a"]]);
});

test("each question is shelved and heard of once, and names its lane unless that is main", async () => {
  const { harness, shelf, heard, ids } = await scene(questionShelf);
  const [approval] = await waitsAfter(harness, "call pay");
  await (await harness.lane("asleep")).prompt("call nap");
  const [external] = await waitsAfter(await harness.lane("side"), "call sign");
  expect(heard).toEqual([`approval/${approval.invocationId}`, `external/${external.invocationId}`]);
  expect(await ids()).toEqual(heard);

  const [first, second] = await shelf.list();
  for (const reader of [shelf, questionShelf(harness.session)]) {
    expect(await reader.read(first.id)).toEqual({ seq: first.seq, item: approval });
    expect(await reader.read(second.id)).toEqual({ seq: second.seq, item: { ...external, lane: "side" } });
  }
  await shelf.acknowledge(first.id);
  expect([await shelf.read(first.id), await ids()]).toEqual([undefined, [second.id]]);
});

test("a question whose time is up leaves the shelf when it is read", async () => {
  const { site, harness, shelf, heard, ids } = await scene(questionShelf);
  const [item] = await waitsAfter(harness, "call pay");
  await site.clock.advance(999);
  expect((await shelf.read(heard[0])).item).toEqual(item);
  await site.clock.advance(1);
  expect([await shelf.read(heard[0]), await ids()]).toEqual([undefined, []]);
});
