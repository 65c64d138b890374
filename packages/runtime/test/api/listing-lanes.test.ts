import { openRuns } from "@keelson/runtime";
import { unwrap } from "@keelson/session";
import { expect, test } from "vitest";
import { harnessWith } from "../config/support.ts";

test("main is listed first, and then the other lanes by name", async () => {
  const harness = await harnessWith({});
  for (const name of ["z", "A", "b"]) await harness.lane(name);
  expect(await harness.lanes()).toEqual(
    ["main", "A", "b", "z"].map((name) => ({ name, tipId: null, operation: null })),
  );
});

test("a host is told the open runs of all lanes or of one, until the harness is closed", async () => {
  const harness = await harnessWith({});
  unwrap(await (await harness.lane("side")).accept({ kind: "prompt", prompt: "Go", operationId: "a" }));
  const run = { lane: "side", operationId: "a", status: "resumable", waits: [], dueAt: 0 };
  expect([undefined, "side", "main", "unknown"].map((only) => openRuns(harness, only))).toEqual([
    [run],
    [run],
    [],
    [],
  ]);
  await harness.close();
  expect(() => openRuns(harness)).toThrow("The harness is closed.");
});
