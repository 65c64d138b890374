import { createHost } from "@keelson/host";
import { defineTool } from "@keelson/runtime";
import { scriptedModels } from "@keelson/runtime/testing";
import { memoryRepo, messageText, unwrap } from "@keelson/session";
import { expect, onTestFinished, test, vi } from "vitest";

test("a queued message with an entry to follow is one run, to onResult and to repo.runs", async () => {
  const [repo, results, questions] = [await memoryRepo(), [], []];
  const models = scriptedModels(["One.", { toolCalls: [{ name: "pay" }] }, "Paid.", "Edited."]);
  const pay = { name: "pay", description: "Pays", parameters: { type: "object" }, approval: true };
  const host = createHost({
    repo,
    agent: () => ({ models, tools: [defineTool({ ...pay, execute: () => "ok" })] }),
    onResult: (result) => results.push(result),
    onWait: (question) => questions.push(question),
  });
  onTestFinished(() => host.close());
  const { tipId } = await unwrap(await host.send("s", "one", { actor: "ann" })).answer();
  unwrap(await host.send("s", "pay", { actor: "ann" }));
  const edit = unwrap(await host.send("s", "edited", { actor: "bob", at: tipId }));
  await vi.waitFor(() => expect(questions).toHaveLength(1), 10_000);
  unwrap(await host.approve("s", questions[0].invocationId));

  expect(await edit.answer()).toMatchObject({ operation: "run", kind: "completed", actor: "bob" });
  expect(models.requests.at(-1).messages.map(messageText)).toEqual(["one", "One.", "edited"]);
  await vi.waitFor(() => expect(results.map(({ actor }) => actor)).toEqual(["ann", "ann", "bob"]), 10_000);
  expect((await repo.runs()).runs.map(({ actor }) => actor).sort()).toEqual(["ann", "ann", "bob"]);
});
