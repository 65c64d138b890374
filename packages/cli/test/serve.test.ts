import { existsSync } from "node:fs";
import { createClient } from "@keelson/server/client";
import { messageText } from "keelson";
import { expect, test } from "vitest";
import { gate, idle, openPage, until } from "../../server/test/support.ts";
import { AGENT, calls, expectRefusal, inTurn, NEVER, workspace } from "./support.ts";

/** Starts `keelson serve`, and reads the address that it prints. */
async function startServing(space, args, options) {
  const started = space.start(["serve", ...args], options);
  await started.sees("Ctrl-C");
  await expect.poll(() => started.output.stdout).toContain("\n");
  const address = new URL(started.output.stdout);
  const token = new URLSearchParams(address.hash.slice(1)).get("token") ?? options.env.KEELSON_TOKEN;
  return { ...started, address, token, client: createClient({ url: `${address.origin}/api`, token }) };
}

const streamed = ({ operation }) => operation?.streamingMessage && messageText(operation.streamingMessage);

test("a browser follows a run through a kill in mid-answer, approves its tool, and ends on the right transcript", async (context) => {
  const { page, problems } = await openPage(context);
  const space = await workspace(
    inTurn(
      { text: ["Let me ", "check the", NEVER] },
      { text: "I will refund it.", ...calls("refund", { order: 7 }) },
      "Refunded.",
    ),
  );
  const agent = ["--agent", AGENT, ...space.model];
  const first = await startServing(space, ["--port", "0", ...agent]);
  await page.goto(`${first.address}&session=s&new=1`);
  await page.getByLabel("Message").fill("Refund order 7");
  await page.getByRole("button", { name: "Send" }).click();
  await page.locator(".streaming", { hasText: "Let me check the" }).waitFor();
  // Text reaches the store a moment after it reaches the page.
  await expect
    .poll(async () => (await space.keelson(["show", "--session", "s"])).stdout, { timeout: 40_000 })
    .toContain("check the");

  await first.kill("SIGKILL");
  await page.getByText("reconnecting").waitFor();
  const second = await startServing(space, ["--port", first.address.port, ...agent], {
    env: { KEELSON_TOKEN: first.token },
  });
  expect(second.output.stdout).not.toContain(first.token);
  await page.getByText("refund waits for approval").waitFor();
  expect(space.effects()).toEqual([]);
  await page.getByRole("button", { name: "Approve" }).click();
  await page.locator("main .badge", { hasText: "idle" }).waitFor();

  expect(await page.locator(".transcript :is(.text, .ending, .tool strong)").allTextContents()).toEqual([
    "Refund order 7",
    "Let me check the",
    "Cut off when its process stopped",
    "I will refund it.",
    "refund",
    "Refunded.",
  ]);
  expect(space.effects()).toEqual(["refund 7"]);
  await page.getByRole("link", { name: "Timeline" }).click();
  await page.getByRole("list", { name: "Steps" }).getByText("Cut off when its process stopped").waitFor();
  expect(problems).toEqual([]);
  expect((await second.kill("SIGTERM")).code).toBe(0);
}, 180_000);

test("without an agent it follows a session that another process writes, and changes nothing", async () => {
  const go = gate();
  const space = await workspace(inTurn("Hello.", { text: ["One ", go, "two"] }));
  await space.keelson(["run", ...space.agent, "Hi"]);
  const { client, address } = await startServing(space, ["--port", "0"]);
  expect((await fetch(`${address.origin}/api/sessions`)).status).toBe(401);
  let running = null;
  const last = await until(client, "s", (snapshot) => {
    running ??= space.keelson(["run", ...space.agent, "Count"]);
    if (streamed(snapshot) === "One ") go.resolve();
    return idle(snapshot) && snapshot.transcript.length === 4;
  });
  expect(messageText(last.lastResult.finalMessage)).toBe("One two");
  expect((await running).code).toBe(0);
  await expect(client.send("s", "Hi")).rejects.toMatchObject({ name: "ServerReadOnly" });
  expectRefusal(await space.keelson(["serve", "--port", address.port]), /in use/);
});

test("without an agent, a store that is missing is refused and not made", async () => {
  const space = await workspace();
  expectRefusal(await space.keelson(["serve", "--store", "typo.db", "--port", "0"]), /no Keelson store/);
  expect(existsSync(space.path("typo.db"))).toBe(false);
});
