import { value } from "@keelson/session";
import { expect } from "vitest";
import { openRepo, usePostgres } from "./setup.ts";

const { postgres, test } = usePostgres("the tests of a PostgreSQL store that is dropped");
const NOTE = value<string>("note");
const LOST = { name: "StoreFailed", message: expect.stringMatching(/dropped or replaced.*Close the repo/) };

const CALLS = {
  commit: ({ session }) => session.setValue(NOTE, "lost"),
  "sync of nothing new": ({ session }) => session.sync(),
  open: ({ repo }) => repo.open("idle"),
  view: ({ repo }) => repo.open("idle", { readOnly: true }),
  create: ({ repo }) => repo.create(),
  import: ({ repo }) => repo.import("copy", []),
  fork: ({ repo }) => repo.fork("idle"),
  delete: ({ repo }) => repo.delete("idle"),
  list: ({ repo }) => repo.list(),
};

test.each([
  ["dropped", "power"],
  ["dropped", "process"],
  ["made again", "power"],
  ["made again", "process"],
])("a store whose schema is %s acknowledges nothing, with durability %s", async (fate, durability) => {
  const url = postgres.newUrl();
  // A repo remembers a loss, so each call has one of its own to find it with.
  const users = [];
  for (const [name, call] of Object.entries(CALLS)) {
    const repo = await openRepo(url, { durability, poolSize: 1 });
    users.push({ name, call, repo, session: await repo.create() });
  }
  await postgres.sql(url, `DROP SCHEMA ${new URL(url).searchParams.get("schema")} CASCADE`);
  const successor = fate === "made again" ? await openRepo(url) : undefined;
  await (await successor?.create({ id: "idle" }))?.close();

  for (const user of users) await expect(user.call(user), user.name).rejects.toMatchObject(LOST);
  if (successor) expect(await successor.list()).toMatchObject([{ id: "idle" }]);
});
