import { expect, test } from "vitest";
import { calls, expectRefusal, inTurn, workspace } from "./support.ts";

const NO_CREDIT = { status: 402, body: { error: { message: "No credit" } } };

test("continue retries a failed run, and --at regenerates an answer on a new branch", async () => {
  const { keelson, agent, json, server } = await workspace(inTurn(NO_CREDIT, "First.", "Second."));
  expect((await keelson(["run", "Hello", ...agent])).code).toBe(1);
  expect(await keelson(["continue", ...agent])).toMatchObject({ code: 0, stdout: "First.\n" });

  const [prompt] = (await json(["show"])).transcript;
  expect(await keelson(["continue", "--at", prompt.id, ...agent])).toMatchObject({
    code: 0,
    stdout: "Second.\n",
  });
  expect(server.requests[2].messages).toEqual(server.requests[0].messages);
  expect((await json(["show"])).transcript).toHaveLength(2);
  expect((await keelson(["show", "--tree"])).stdout).toMatch(
    /assistant: First\.\n.*assistant: Second\. {2}← main/,
  );
});

test("continue refuses an unknown session or entry, and a run that is unfinished", async () => {
  const { keelson, agent, model, json, server } = await workspace(
    inTurn("Hello.", calls("refund", { order: 7 })),
  );
  await keelson(["run", "Hello", ...agent]);
  expectRefusal(await keelson(["continue", ...model]), /Name the session/);
  expectRefusal(await keelson(["continue", "other", ...model]), /ls lists the sessions/);
  expectRefusal(await keelson(["continue", "--at", "gone", ...agent]), /gone/);
  await keelson(["run", "Refund", ...agent]);
  expectRefusal(await keelson(["continue", ...agent]), /has an unfinished run/);
  expect(await json(["ls"])).toHaveLength(1);
  expect(server.requests).toHaveLength(2);
});
