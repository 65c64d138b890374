import { addresses } from "@keelson/core";
import { expect, test } from "vitest";
import { helper } from "../background.ts";
import { calls, nextEvent, tool, world } from "../support.ts";

test("a pinned background subagent brings its tools, to watchers and to the turn that is open", async () => {
  const tools = [helper([]), tool("ask", () => "allowed", { approval: true })];
  const { harness, session } = await world().open([calls("ask")], { tools, activeToolNames: ["ask"] });
  const { runId } = (await harness.prompt("Go")).value;
  const update = nextEvent(harness, "config_update");
  await harness.setActiveTools(["ask", "helper"]);

  const active = ["ask", "helper", "list_subagents", "wait_for_subagent", "stop_subagent"];
  expect(await harness.getActiveTools()).toEqual(active);
  expect((await update).configuration.activeToolNames).toEqual(active);
  expect((await session.getValue(addresses.capture(runId))).activeToolNames).toEqual(active);
});
