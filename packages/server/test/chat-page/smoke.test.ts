import { expect, test } from "vitest";
import { calls, openPage, served, tool, waiting } from "../support.ts";
import { showChat } from "./support.ts";

test("smoke", async (context) => {
  const { page, problems } = await openPage(context);
  const { server, client } = await served(["Hi", calls("refund"), "Done"], {
    agent: { tools: [tool("refund", () => "ok", { approval: true })] },
  });
  const chat = await showChat(page, server);
  await chat.shows("ready");
  await chat.say("Hello");
  await chat.shows("ready", "user: Hello", "assistant: Hi");
  await chat.say("Refund");
  const [{ invocationId }] = await waiting(client, "chat/1");
  await page.reload();
  await chat.shows(
    "ready",
    "user: Hello",
    "assistant: Hi",
    "user: Refund",
    "assistant: <refund approval-requested>",
  );
  await client.approve("chat/1", invocationId);
  await chat.shows(
    "ready",
    "user: Hello",
    "assistant: Hi",
    "user: Refund",
    "assistant: <refund output-available> Done",
  );
  expect(problems).toEqual([]);
}, 90000);
