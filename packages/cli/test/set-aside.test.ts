import { expect, test } from "vitest";
import { killAtRandom, outlastKillers, startOnce } from "../../../scripts/faults/poison-trials.mjs";
import { workspace } from "./support.ts";

test("a session whose hook kills its host is set aside beside 20 that complete, and the command shows and releases it", async () => {
  const { path, keelson, json } = await workspace();
  const store = path("agent.db");
  const where = ["--store", store];
  const host = { backend: "sqlite", store, killers: { bad: "after_response" } };
  const { starts, completed, errors } = await outlastKillers({ ...host, healthy: 20 });
  expect([starts <= 7, completed]).toEqual([true, 20]);
  expect(errors).toMatchObject([{ id: "bad", error: "SessionSetAside" }]);

  const why = /died 6 times in a row.*assistant.effect_pending of lane "main"/;
  const setAside = { exits: 6, reason: expect.stringMatching(why) };
  const [listed, shown, ...printed] = await Promise.all([
    json(["ls", "--pending", ...where]),
    json(["show", "bad", ...where]),
    keelson(["ls", ...where]),
    keelson(["show", "bad", ...where]),
  ]);
  expect([listed, shown]).toMatchObject([
    [{ id: "bad", status: "set aside", setAside }],
    { status: "set aside", setAside },
  ]);
  for (const { stdout } of printed) expect(stdout).toMatch(why);
  expect(await keelson(["resume", "bad", ...where])).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(why),
  });

  expect((await keelson(["export", path("bad.jsonl"), "--session", "bad", ...where])).code).toBe(0);
  expect((await keelson(["import", path("bad.jsonl"), "--session", "copy", ...where])).code).toBe(0);
  expect((await keelson(["check", ...where])).code).toBe(0);
  expect(await json(["abort", "copy", ...where])).toMatchObject({
    released: true,
    results: [{ kind: "aborted" }],
  });
  expect(await json(["continue", "bad", ...where])).toMatchObject({ type: "released" });
  const { events } = await startOnce({ ...host, killers: { copy: "agent" } });
  expect(events.map(({ id, result }) => `${id} ${result}`).sort()).toEqual(["bad completed", "copy aborted"]);
});

test("a healthy long run that is killed at random is not set aside", async () => {
  const store = (await workspace()).path("agent.db");
  const outcome = await killAtRandom({ backend: "sqlite", store, kills: 8, seed: 1, maxLifeMs: 200 });
  expect(outcome).toEqual({ completed: 1, errors: [] });
});
