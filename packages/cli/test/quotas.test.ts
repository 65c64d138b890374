import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { runInProcess } from "./in-process.ts";
import { inTurn, workspace } from "./support.ts";

test("run and ls say which quota a run waits for, and resume finds that it was raised", async () => {
  const { directory, model, keelson } = await workspace(inTurn("Hello."));
  const agentWith = (requests) => {
    const file = join(directory, `agent-${requests}.mjs`);
    const quotas = [{ key: "acme\u001b[2J", per: "hour", requests }];
    writeFileSync(file, `export default ${JSON.stringify({ quotas })};`);
    return ["--session", "s", "--agent", file, ...model];
  };
  const waits = /waiting for the quota "acme\\u001b\[2J" until \d{4}-/;
  expect(await keelson(["run", "Hi", ...agentWith(0)])).toMatchObject({
    code: 3,
    stderr: expect.stringMatching(waits),
  });
  expect((await runInProcess(directory, ["ls"])).stdout).toMatch(waits);
  expect(await keelson(["resume", ...agentWith(1)])).toMatchObject({ code: 0, stdout: "Hello.\n" });
});
