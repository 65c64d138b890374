import { messageText, unwrap } from "@keelson/session";
import { expect, test } from "vitest";
import { family, helper, start, wait } from "../../runtime/test/background.ts";
import { calls, tool, until } from "../../runtime/test/support.ts";
import { approvalOf, hosting, send, snapshotOf } from "./support.ts";

const NAP_MS = 20_000;
const ask = tool("ask", () => "allowed", { approval: true });
const lookup = tool("lookup", undefined, { external: true });
const nap = tool("nap", (_, call) => call.sleep("nap", NAP_MS).then(() => "rested"), { replay: "safe" });

/** A host whose session "s" has been told to go, and has nothing left that can move. */
async function parked(replies, child = {}) {
  const site = await hosting();
  const questions = [];
  const boot = () =>
    site.start({
      script: family(replies),
      options: { tools: [helper([ask, lookup, nap], child), { ...nap, interruptible: true }] },
      onWait: (question) => void questions.push(question),
    });
  const host = boot();
  await send(host, "s", "Go");
  await site.clock.advance(0);
  const answers = () =>
    site.results.map(
      ({ lane, kind, finalMessage }) => `${lane}: ${kind === "completed" ? messageText(finalMessage) : kind}`,
    );
  const answered = (...texts) => until(() => expect(answers()).toEqual(texts.map((text) => `main: ${text}`)));
  const finished = async () => {
    await until(async () => expect(await site.pending()).toEqual([]));
    expect(site.errors).toEqual([]);
  };
  return { site, host, boot, questions, answered, finished };
}

test("a child that sleeps holds no session open, and wakes its parent under another host", async () => {
  const { site, host, boot, answered, finished } = await parked([start("call nap"), "Started."]);
  await answered("Started.");
  await host.close();
  boot();
  await site.timerIn(NAP_MS);
  expect(site.open.size).toBe(0);
  await site.clock.advance(NAP_MS);
  await answered("Started.", "heard: re: rested");
  await finished();
});

test("a child's approval and external call reach onWait, and are answered by their ids alone", async () => {
  const { host, questions, answered, finished } = await parked([start("call ask lookup"), "Started."]);
  await until(() => expect(questions.map(({ kind }) => kind).sort()).toEqual(["approval", "external"]));
  const [{ lane }] = (await snapshotOf(host, "s")).background;
  unwrap(await host.approve("s", (await approvalOf(host, "s", { lane })).invocationId));
  unwrap(await host.resolve("s", questions.find(({ kind }) => kind === "external").invocationId, "42"));
  await answered("Started.", "heard: re: 42");
  await finished();
});

test("a parent that waits for its child asks once, holds no session open, and answers once", async () => {
  const { site, host, boot, questions, answered, finished } = await parked([start("call ask"), wait]);
  const { invocationId } = await approvalOf(host, "s");
  await until(() => expect(questions).toHaveLength(1));
  await host.close();
  const next = boot();
  await site.clock.advance(NAP_MS);
  await site.allClosed();
  unwrap(await next.approve("s", invocationId));
  await answered("heard: re: allowed");
  await finished();
  expect(questions).toHaveLength(1);
});

test.each([false, true])(
  "a timeout opens the session of a child that waits (background: %s)",
  async (background) => {
    const { site, host, questions, finished } = await parked([start("call ask")], {
      background,
      timeoutMs: NAP_MS,
    });
    await until(() => expect(questions).toHaveLength(1));
    await site.clock.advance(NAP_MS - 1);
    await site.allClosed();
    await site.clock.advance(1);
    await finished();
    expect(messageText(site.results.at(-1).finalMessage)).toContain(`limit of ${NAP_MS} ms`);
    expect((await host.approve("s", questions[0].invocationId)).error.name).toBe("ApprovalNotFound");
  },
);

test("an abort of an idle parent stops its child for good, and gives no result", async () => {
  const { site, host, answered, finished } = await parked([start("call nap"), "Started."]);
  await answered("Started.");
  const { background } = await snapshotOf(host, "s");
  expect((await host.abort("s", { keepBackground: true })).error.name).toBe("NothingToAbort");
  expect(unwrap(await host.abort("s"))).toMatchObject({ operationId: background[0].id, background });
  await finished();
  await site.clock.advance(2 * NAP_MS);
  await answered("Started.");
});

test("an abort that keeps the background ends only the parent's run", async () => {
  const { site, host, answered, finished } = await parked([start("call nap"), wait]);
  await until(async () => expect((await snapshotOf(host, "s")).operation.status).toBe("waiting"));
  unwrap(await host.abort("s", { keepBackground: true }));
  await answered("aborted");
  await site.clock.advance(NAP_MS);
  await answered("aborted", "heard: re: rested");
  await finished();
});

test("a report does not interrupt its parent's wait", async () => {
  const { site, host, questions, answered } = await parked([start("call ask"), calls("nap")]);
  await until(() => expect(questions).toHaveLength(1));
  unwrap(await host.approve("s", questions[0].invocationId));
  await until(async () => expect((await snapshotOf(host, "s")).queues.steer).toHaveLength(1));
  await site.clock.advance(NAP_MS - 1);
  expect((await snapshotOf(host, "s")).operation.waits).toMatchObject([{ kind: "sleep" }]);
  await site.clock.advance(1);
  await answered("heard: re: allowed");
});
