// Stores that released versions wrote. If a change fails here, mend the change: users hold stores like these.
import { execFileSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { AgentHarness, defineTool, messageText, unwrap } from "keelson";
import { scriptedModels } from "keelson/testing";
import { describe, expect, onTestFinished, test } from "vitest";
import { tempDir } from "../support.ts";
import { SESSION_ID } from "./agent.mjs";
import { openStore } from "./open.mjs";
import { expectResumes, SAMPLES, useSamples } from "./sample.ts";

const BIN = join(import.meta.dirname, "../../../cli/bin/keelson.js");
const copies = useSamples();

async function expectStoreResumes(backend, location) {
  const repo = await openStore(backend, location);
  onTestFinished(() => repo.close());
  await expectResumes(repo);
}

describe.each(readdirSync(SAMPLES))("what %s stored", (version) => {
  test.each(Object.keys(copies))("opens and resumes from %s", (backend) =>
    expectStoreResumes(backend, copies[backend](version)),
  );

  test("opens and resumes from an export", () => {
    const store = join(tempDir(), "imported.db");
    const command = [BIN, "import", join(SAMPLES, version, "export.jsonl"), "--store", store];
    execFileSync(process.execPath, command, { stdio: "pipe" });
    return expectStoreResumes("sqlite", store);
  });
});

test("a call that 0.1.0 stored as suspended runs again, and its tool can wait for a signal instead", async () => {
  const repo = await openStore("sqlite", copies.sqlite("0.1.0"));
  onTestFinished(() => repo.close());
  const tool = (name, more) =>
    defineTool({ name, description: name, parameters: { type: "object" }, ...more });
  const refund = tool("refund", { execute: () => "refunded" });
  const profile = { systemPrompt: "clerk", tools: [refund] };
  const clerk = tool("clerk", { replay: "safe", profile, execute: (_, call) => call.waitFor("done") });
  const { harness } = await AgentHarness.create({
    session: await repo.open(SESSION_ID),
    models: scriptedModels(({ messages }) => messageText(messages.at(-1))),
    tools: [clerk],
  });
  onTestFinished(() => harness.close());
  const lane = await harness.lane("subagent");
  expect(unwrap(await lane.resume()).kind).toBe("suspended");
  unwrap(await lane.signal("done", "Signalled"));
  expect(messageText(unwrap(await lane.resume()).finalMessage)).toBe("Signalled");
});
