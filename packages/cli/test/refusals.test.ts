import { expect, test } from "vitest";
import { calls, workspace } from "./support.ts";

test("a run says what it changed for a model that refused, and an imported copy keeps that", async () => {
  const w = await workspace(({ messages }) => {
    if (messages.some(({ role }) => role === "tool"))
      return { status: 400, body: { error: { message: "No" } } };
    return messages.at(-1).text === "Go" ? calls("note", { text: "once" }) : "Noted.";
  });
  const { stdout, stderr } = await w.keelson(["run", "Go", ...w.agent]);
  expect(stdout).toBe("Noted.\n");
  expect(stderr).toContain(
    "After a refusal, local/test is shown a changed history: calls and results as text.",
  );

  w.write("copy.jsonl", (await w.keelson(["export", "--session", "s"])).stdout);
  await w.keelson(["import", "copy.jsonl", "--session", "copy"]);
  const before = w.server.requests.length;
  expect((await w.keelson(["run", "More", "--session", "copy", ...w.agent.slice(2)])).stdout).toBe(
    "Noted.\n",
  );
  expect(w.server.requests.slice(before).map(({ messages }) => messages.length)).toEqual([5]);
});
