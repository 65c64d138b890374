import { setImmediate } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { observeWaits } from "@keelson/runtime";
import { memoryRepo } from "@keelson/session";
import { expect, test } from "vitest";

test("the count of open waits does not keep a store alive", async () => {
  const store = new WeakRef(memoryRepo());
  observeWaits(store.deref());
  await setImmediate();
  setFlagsFromString("--expose-gc");
  runInNewContext("gc")();
  expect(store.deref()).toBeUndefined();
});
