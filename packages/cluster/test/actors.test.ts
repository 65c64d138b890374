import { ActorMismatch, unwrap } from "keelson";
import { expect } from "vitest";
import { tool } from "../../keelson/test/support.ts";
import { eventually, usePostgres } from "../../storage-postgres/test/setup.ts";
import { agentWith, join } from "./support.ts";

const { postgres, test } = usePostgres("the cluster's test of actors");
const ANN = { actor: "ann", metadata: { plan: "free" } };
const ADMIN = { actor: "admin", metadata: { plan: "staff" } };

test("an actor and its metadata go through the mailbox, a wait and a change of worker", async () => {
  const url = postgres.newUrl();
  const [acted, heard, asked] = [[], [], []];
  const note = (_, { actor, metadata }) => `${acted.push({ actor, metadata })}`;
  const working = {
    agent: agentWith([tool("note", note), tool("refund", note, { approval: true })]),
    onResult: ({ actor, metadata }) => heard.push({ actor, metadata }),
    onWait: ({ invocationId }) => asked.push(invocationId),
  };
  const first = await join(url, working);
  const front = await join(url);
  unwrap(await front.send("s", "use refund", ADMIN));
  await eventually(() => expect(asked).not.toEqual([]));
  const anns = unwrap(
    await front.send("s", "use note", { ...ANN, at: null, limits: { maxTurns: Infinity } }),
  );
  await first.close();

  await join(url, working);
  unwrap(await front.approve("s", asked[0], { by: "bob" }));
  expect(await anns.answer()).toMatchObject({ kind: "completed", ...ANN });
  expect(acted).toEqual([ADMIN, ANN]);
  expect((await front.continue("s", { ifActor: "admin" })).error).toBeInstanceOf(ActorMismatch);
  unwrap(await front.continue("s", { ifActor: "ann" }));
  await eventually(() => expect(heard).toEqual([ADMIN, ANN, ANN]));

  expect((await front.send("new", "Hi", { limits: { maxTurns: 0 } })).error.name).toBe("InvalidInput");
  expect(await front.repo.list()).toHaveLength(1);
});
