import { BACKGROUND_CONTEXT, Session, value } from "@keelson/session";
import { expect } from "vitest";
import { openRepo, usePostgres } from "./setup.ts";

const { postgres, test } = usePostgres("the test of replacing records on PostgreSQL");

test("a writer that has lost its lease replaces nothing", async () => {
  const url = postgres.newUrl();
  const session = await (await openRepo(url)).create({ id: "s" });
  await session.setValue(value("app"), "first");
  await postgres.sql(url, "DELETE FROM owners");
  const records = [{ type: "set", seq: session.lastSeq, namespace: "app", key: "", value: "second" }];
  await expect(Session.replace(session, records, BACKGROUND_CONTEXT)).rejects.toMatchObject({
    name: "OwnershipLost",
  });
  expect(await postgres.sql(url, "SELECT json FROM session_values WHERE namespace = 'app'")).toEqual([
    { json: '"first"' },
  ]);
});
