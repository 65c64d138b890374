import { value, write } from "@keelson/session";
import { expect, onTestFinished, test, vi } from "vitest";
import { openRepo, place } from "./setup.ts";

test("the time of a run's steps is stored once a second, and that of any other commit at once", async () => {
  const repo = await openRepo(place().path);
  const now = vi.spyOn(Date, "now");
  onTestFinished(() => now.mockRestore());
  const session = await repo.create({ id: "s" });
  const step = write.set(value("keelson.op.state", "run"), {});
  const seen = [];
  for (const [time, change] of [
    [5000, step],
    [5999, step],
    [6000, step],
    [6001, write.set(value("app"), 1)],
  ]) {
    now.mockReturnValue(time);
    await session.commit([change]);
    seen.push((await repo.list())[0].activeAt);
  }
  expect(seen).toEqual([5000, 5000, 6000, 6001]);
});
