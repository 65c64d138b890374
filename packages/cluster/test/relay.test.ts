import { fork } from "node:child_process";
import { once } from "node:events";
import { PassThrough } from "node:stream";
import { setImmediate } from "node:timers/promises";
import { applyEvent, messageText, unwrap } from "keelson";
import { scriptedModels } from "keelson/testing";
import pg from "pg";
import { expect, onTestFinished, vi } from "vitest";
import { lines, tool } from "../../keelson/test/support.ts";
import { eventually, usePostgres } from "../../storage-postgres/test/setup.ts";
import { agentWith, answer, join } from "./support.ts";

const { postgres, test } = usePostgres("the tests of the relay");

/** A worker whose model says what the test has it say, and a node that only watches. */
async function streaming(options = {}) {
  const url = postgres.newUrl();
  const mouths = new Map();
  const mouth = (id) => mouths.get(id) ?? mouths.set(id, new PassThrough({ objectMode: true })).get(id);
  const agent = (id) => ({ models: scriptedModels(() => ({ text: mouth(id) })) });
  const [worker, front] = await Promise.all([join(url, { agent, ...options }), join(url)]);
  const finish = (id = "s") => {
    mouth(id).end();
    mouths.delete(id);
  };
  return { url, agent, worker, front, say: (text, id = "s") => mouth(id).write(text), finish };
}

async function follow(node, id = "s", options = {}) {
  const watch = await node.watch(id, options);
  const view = { watch, snapshot: watch.snapshot, events: [] };
  watch.start((event) => {
    view.events.push(event);
    view.snapshot = applyEvent(view.snapshot, event);
  });
  return view;
}

const textOf = ({ snapshot }) => messageText(snapshot.operation?.streamingMessage ?? { content: "" });
const typesOf = ({ events }) => events.map(({ type }) => type);
const shown = ({ snapshot }) => lines(snapshot.transcript.map(({ message }) => message));
/** The store cannot tell that a run is being driven, so only the relay shows this. */
const live = (view) => eventually(() => expect(view.snapshot.operation?.status).toBe("running"));

/** The relay's statements, of all nodes in this process. `change` may alter their notifications on the way. */
function tapRelay() {
  const tap = { statements: [], change: (pieces) => pieces };
  const { query } = pg.Client.prototype;
  const spy = vi.spyOn(pg.Client.prototype, "query").mockImplementation(function (statement, ...rest) {
    if (!statement.values?.[0]?.[0]?.startsWith?.("keelson.relay."))
      return query.call(this, statement, ...rest);
    const [channels, payloads] = statement.values;
    const pieces = tap.change(channels.map((channel, index) => ({ channel, payload: payloads[index] })));
    tap.statements.push(pieces);
    const values = [pieces.map(({ channel }) => channel), pieces.map(({ payload }) => payload)];
    return query.call(this, { ...statement, values }, ...rest);
  });
  onTestFinished(() => spy.mockRestore());
  return tap;
}

test("a watcher on another node hears the very events that one beside the session does", async () => {
  const { worker, front, say, finish } = await streaming();
  const sent = await front.send("s", "Hello");
  say("One");
  const [near, far] = [await follow(worker), await follow(front)];
  await live(far);
  await eventually(() => expect([textOf(near), textOf(far)]).toEqual(["One", "One"]));
  near.events.length = far.events.length = 0;

  const large = "é😀\0\ud800".repeat(200_000);
  for (const text of [" two", large, " three"]) say(text);
  finish();
  await answer(sent);
  finish();
  await eventually(() => expect(typesOf(far)).toContain("run_end"));
  expect(typesOf(far).filter((type) => type === "message_update").length).toBeGreaterThanOrEqual(3);
  expect(far.events).toEqual(near.events);
  expect(far.snapshot).toEqual(near.snapshot);
  expect(Object.isFrozen(far.events.at(-1).result)).toBe(true);
  expect([...worker.errors, ...front.errors]).toEqual([]);
});

test("watchers that join in mid-stream start from the present, and miss and repeat nothing", async () => {
  const { worker, front, say } = await streaming();
  await front.send("s", "Count");
  const near = await follow(worker);
  const views = [];
  let said = "";
  let isCounting = true;
  const counting = (async () => {
    for (let number = 0; isCounting; number++) {
      said += `${number} `;
      say(`${number} `);
      await new Promise((resolve) => setTimeout(resolve, 1));
    }
  })();
  for (let joined = 0; joined < 10; joined++) {
    const before = textOf(near);
    const view = await follow(front);
    // A busy machine can make a watcher give up waiting for the holder. It then starts from the store.
    if (view.snapshot.operation.status === "running") expect(textOf(view).startsWith(before)).toBe(true);
    views.push(view);
  }
  isCounting = false;
  await counting;
  for (const view of views) await eventually(() => expect(textOf(view)).toBe(said));
});

test("a watch follows its session through a close and to another worker", async () => {
  const { url, agent, worker, front, say, finish } = await streaming({ idleMs: 0 });
  await (await front.repo.create({ id: "s" })).close();
  const view = await follow(front);
  const exchange = async (text) => {
    const sent = await front.send("s", text);
    await live(view);
    view.events.length = 0;
    say(`re: ${text}`);
    await eventually(() => expect(textOf(view)).toBe(`re: ${text}`));
    expect(typesOf(view)).toContain("message_update");
    finish();
    const result = await answer(sent);
    await eventually(() => expect(view.snapshot.lastResult).toEqual(result));
  };
  await exchange("a");
  await exchange("b");
  await worker.close();
  await join(url, { agent });
  await exchange("c");
  expect(shown(view)).toEqual(["a", "b", "c"].flatMap((text) => [`user: ${text}`, `assistant: re: ${text}`]));
  unwrap(await front.delete("s"));
  expect((await view.watch.ended).name).toBe("SessionNotFound");
});

test("a worker killed in mid-stream leaves its watcher a fresh snapshot, and then the next worker's events", async () => {
  const url = postgres.newUrl();
  const front = await join(url);
  const child = fork(new URL("streaming-worker.mjs", import.meta.url), [url]);
  onTestFinished(() => void child.kill("SIGKILL"));
  await once(child, "message");
  const sent = await front.send("s", "Count");
  const view = await follow(front);
  await eventually(() => expect(typesOf(view).filter((type) => type === "message_update")[20]).toBeDefined());
  child.kill("SIGKILL");
  await once(child, "exit");
  expect(
    textOf(view)
      .trim()
      .split(" ")
      .every((number, index) => Number(number) === index),
  ).toBe(true);
  view.events.length = 0;

  const text = new PassThrough({ objectMode: true });
  const agent = () => ({ models: scriptedModels(() => ({ text })), retry: { baseDelayMs: 1 } });
  const worker = await join(url, { agent });
  await eventually(() => expect([typesOf(view).includes("resync"), textOf(view)]).toEqual([true, ""]));
  await live(view);
  text.write("Again");
  await eventually(() => expect(view.events.at(-1)).toMatchObject({ frame: { delta: "Again" } }));
  text.end();
  await answer(sent);
  const near = await follow(worker);
  await eventually(() => expect(view.snapshot).toEqual(near.snapshot));
  expect(shown(view).at(-1)).toBe("assistant: Again");
});

test.for(["a lost message", "a cut connection"])("%s is made up for by a snapshot", async (mishap) => {
  const tap = tapRelay();
  const { url, front, say } = await streaming();
  await front.send("s", "Hello");
  const view = await follow(front);
  await live(view);
  say("One");
  await eventually(() => expect(textOf(view)).toBe("One"));
  view.events.length = 0;

  if (mishap === "a lost message") {
    tap.change = () => [];
    tap.statements.length = 0;
    say(" two");
    await eventually(() => expect(tap.statements).not.toEqual([]));
    await setImmediate();
    tap.change = (pieces) => pieces;
  } else {
    const relays = "query LIKE '%AS piece%' AND pid <> pg_backend_pid()";
    await postgres.sql(url, `SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE ${relays}`);
    say(" two");
  }
  say(" three");
  await eventually(() => expect(textOf(view)).toBe("One two three"));
  expect(typesOf(view)[0]).toBe("resync");
  await live(view);
  say(" four");
  await eventually(() => expect(view.events.at(-1)).toMatchObject({ frame: { delta: " four" } }));
  expect(textOf(view)).toBe("One two three four");
});

test("a session that has passed to another holder is no longer shown as its old one has it", async () => {
  const { url, front, say } = await streaming();
  await front.send("s", "Hello");
  const view = await follow(front);
  await live(view);
  await postgres.sql(
    url,
    `WITH other AS (INSERT INTO owners VALUES (gen_random_uuid(), '1 hour', pg_postmaster_start_time()) RETURNING id)
     UPDATE sessions SET owner = other.id FROM other`,
  );
  await eventually(() => expect(view.snapshot.operation.status).toBe("resumable"));
  say("Stale");
  const late = await follow(front);
  expect([textOf(view), textOf(late)]).toEqual(["", ""]);
});

test("a role without rights on the schema can read nothing, and add nothing", async () => {
  const tap = tapRelay();
  const { url, front, worker, say } = await streaming();
  await postgres.sql(url, "CREATE ROLE outsider LOGIN PASSWORD 'outsider'");
  const outsider = new pg.Client(url.replace(/\/\/[^@]+/, "//outsider:outsider"));
  await outsider.connect();
  onTestFinished(() => outsider.end());
  const schema = new URL(url).searchParams.get("schema");
  await expect(outsider.query(`SELECT FROM ${schema}.relay_secret`)).rejects.toThrow(/permission denied/);

  await front.send("ticket-4111", "Hello");
  const view = await follow(front, "ticket-4111");
  await live(view);
  say("card 4111-secret", "ticket-4111");
  await eventually(() => expect(textOf(view)).toBe("card 4111-secret"));
  const pieces = tap.statements.flat();
  const bodies = pieces.map(({ payload }) => `${payload} ${Buffer.from(payload.split(" ")[2], "base64")}`);
  expect(bodies.length).toBeGreaterThan(1);
  expect(bodies.join()).not.toMatch(/4111-secret|ticket-4111|"kind"/);

  view.events.length = 0;
  for (const { channel, payload } of pieces) {
    const [from, number, sealed] = payload.split(" ");
    for (const copy of [
      payload,
      `${from} ${Number(number) + 100} ${sealed}`,
      `${from} 1e99 x`,
      `x 0 ${sealed}`,
      "",
    ])
      await outsider.query("SELECT pg_notify($1, $2)", [channel, copy]);
  }
  say("!", "ticket-4111");
  await eventually(() => expect(textOf(view)).toBe("card 4111-secret!"));
  expect([typesOf(view), worker.errors, front.errors]).toEqual([["message_update"], [], []]);
});

test("sessions that are not watched from elsewhere send nothing, and those that are share statements", async () => {
  const tap = tapRelay();
  const { worker, front, say } = await streaming();
  const ids = Array.from({ length: 30 }, (_, index) => `s${index}`);
  await Promise.all(ids.map((id) => front.send(id, "Hello")));
  const near = await Promise.all(ids.map((id) => follow(worker, id)));
  for (const id of ids) say("One", id);
  await eventually(() => expect(near.map(textOf)).toEqual(ids.map(() => "One")));
  expect(tap.statements).toEqual([]);

  const far = await Promise.all(ids.map((id) => follow(front, id)));
  await Promise.all(far.map(live));
  tap.statements.length = 0;
  for (const id of ids) say(" two", id);
  while (far.some((view) => textOf(view) !== "One two")) await setImmediate();
  expect(tap.statements.length).toBeLessThan(6);

  for (const { watch } of far) watch.unsubscribe();
  // Its answer shows that the worker has heard all that came before.
  await front.send("other", "Hello");
  await live(await follow(front, "other"));
  tap.statements.length = 0;
  const large = "x".repeat(10_000);
  for (const id of ids) say(large, id);
  await eventually(() => expect(near.every((view) => textOf(view).endsWith(large))).toBe(true));
  expect(tap.statements.flat().filter(({ payload }) => payload.length > 1000)).toEqual([]);
});

test("a holder that is faster than its wire sends a snapshot in place of the backlog", async () => {
  const { front, say } = await streaming();
  await front.send("s", "Hello");
  const view = await follow(front);
  await live(view);
  view.events.length = 0;
  const first = "x".repeat(1_100_000);
  say(first);
  for (let count = 0; count < 6000; count++) say("y");
  await eventually(() => expect(textOf(view).length).toBe(first.length + 6000));
  expect(typesOf(view)).toContain("resync");
  expect(view.events.length).toBeLessThan(4096);
});

test("a transcript that is too large to send is read from the store, as far as the watcher's tail", async () => {
  const url = postgres.newUrl();
  const worker = await join(url, { agent: agentWith(), idleMs: 60_000 });
  const front = await join(url);
  for (let count = 0; count < 10; count++) await answer(front.send("s", `${count} ${"x".repeat(5000)}`));
  const [near, whole, end] = [
    await follow(worker),
    await follow(front),
    await follow(front, "s", { tail: 3 }),
  ];
  expect(shown(end)).toEqual(shown(near).slice(-3));
  await eventually(async () => {
    await answer(front.send("s", "More"));
    for (const view of [whole, end]) expect(typesOf(view)).toContain("run_end");
  });
  await eventually(() => expect(whole.snapshot).toEqual(near.snapshot));
  expect([whole.snapshot.transcriptCut, end.snapshot.transcriptCut]).toEqual([undefined, true]);
});

test("another lane is relayed too, and one that does not exist is refused", async () => {
  const url = postgres.newUrl();
  await join(url, { agent: agentWith([tool("pay", () => "Paid")]), idleMs: 60_000 });
  const front = await join(url);
  await answer(front.send("s", "Hello", { lane: "side" }));
  await expect(front.watch("s", { lane: "absent" })).rejects.toMatchObject({ name: "LaneNotFound" });
  const [main, side] = [await follow(front), await follow(front, "s", { lane: "side" })];
  await eventually(async () => {
    await answer(front.send("s", "use pay", { lane: "side" }));
    expect(typesOf(side)).toContain("tool_end");
  });
  await eventually(() => expect(shown(side).at(-1)).toBe("assistant: re: Paid"));
  expect(main.snapshot.transcript).toEqual([]);
});

test("a watch that is still asking who runs its session is refused when its node closes", async () => {
  const front = await join(postgres.newUrl());
  const held = [];
  const { query } = pg.Client.prototype;
  const spy = vi.spyOn(pg.Client.prototype, "query").mockImplementation(async function (statement, ...rest) {
    if (statement.values?.[0] === '[{"name":"slow"}]') await new Promise((resolve) => held.push(resolve));
    return query.call(this, statement, ...rest);
  });
  const refused = vi.fn();
  front.watch("slow").catch(refused);
  await eventually(() => expect(held).toHaveLength(1));
  spy.mockRestore();
  const closed = front.close();
  await eventually(() => expect(refused.mock.calls).toMatchObject([[{ name: "Closed" }]])).finally(held[0]);
  await closed;
});
