import { createCluster } from "@keelson/cluster";
import { messageText, SessionSetAside, unwrap } from "keelson";
import { scriptedModels } from "keelson/testing";
import { expect, onTestFinished } from "vitest";
import { outlastKillers } from "../../../scripts/faults/poison-trials.mjs";
import { tool } from "../../keelson/test/support.ts";
import { eventually, usePostgres } from "../../storage-postgres/test/setup.ts";

const { postgres, test } = usePostgres("the cluster's test of a session that kills");

test("a session whose hook kills its worker is set aside beside 20 that complete, until continue or abort", async () => {
  const url = postgres.newUrl();
  const killers = { bad: "after_response" };
  const { starts, completed, errors } = await outlastKillers({
    backend: "cluster",
    store: url,
    killers,
    healthy: 20,
  });
  expect([starts <= 7, completed]).toEqual([true, 20]);
  expect(errors).toMatchObject([{ id: "bad", error: "SessionSetAside" }]);

  const [asked, heard] = [[], []];
  const models = scriptedModels(({ messages }) => `re: ${messageText(messages.at(-1))}`);
  const node = await createCluster({
    url,
    agent: (id) => asked.push(id) && { models, tools: [tool("work", () => "")] },
    onResult: ({ kind }, id) => heard.push(`${id} ${kind}`),
    onError: (error) => heard.push(error),
  });
  onTestFinished(() => node.close({ timeoutMs: 0 }));
  await node.repo.import("copy", node.repo.export("bad"));
  const kept = unwrap(await node.send("bad", "more"));
  await expect(kept.answer()).rejects.toBeInstanceOf(SessionSetAside);
  expect((await node.compact("bad")).error).toBeInstanceOf(SessionSetAside);
  expect([await node.repo.scanIndex({ prefix: "due/" }), asked]).toEqual([[], []]);

  expect((await unwrap(await node.continue("bad")).result()).kind).toBe("completed");
  expect(messageText((await kept.answer()).finalMessage)).toBe("re: more");
  unwrap(await node.abort("copy"));
  await eventually(() => expect(heard.toSorted()).toEqual(["bad completed", "copy aborted"]));
  expect(asked).toEqual(["bad"]);
}, 120_000);
