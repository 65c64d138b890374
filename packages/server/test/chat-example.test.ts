import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { createClient } from "@keelson/server/client";
import { expect, onTestFinished, test } from "vitest";
import { openPage, tempDir } from "./support.ts";

const ROOT = join(import.meta.dirname, "../../..");
const DOT =
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

/** Runs what `npm run chat` runs, and gives the addresses that it prints. */
async function startExample(env) {
  const child = spawn(process.execPath, ["--import", "tsx", "docs/examples/chat/server.ts"], {
    cwd: ROOT,
    env: { ...process.env, ...env },
    stdio: ["ignore", "pipe", "inherit"],
  });
  const exited = once(child, "exit");
  const kill = () => {
    child.kill("SIGKILL");
    return exited;
  };
  onTestFinished(kill);
  let printed = "";
  for await (const chunk of child.stdout.iterator({ destroyOnReturn: false })) {
    printed += chunk;
    const [, chat, inspector] = /Chat: +(\S+)\nInspector: (\S+)\n/.exec(printed) ?? [];
    if (chat) return { chat: new URL(chat), inspector: new URL(inspector), kill };
  }
  throw new Error(`The example ended, and had printed: ${printed}`);
}

test("the example chat edits, regenerates, stops, asks, waits for staff, and outlives a reload and a kill", async (context) => {
  const { page, problems } = await openPage(context);
  const STORE = join(tempDir(), "chat.db");
  // On this server the story never gets past its first word, however slow the test is.
  const first = await startExample({ STORE, PORT: "0", STORY_WORD_MS: "3600000" });
  const button = (name, on = page) => on.getByRole("button", { name, exact: true }).last();
  const send = async (text) => {
    await page.getByLabel("Message", { exact: true }).fill(text);
    await button("Send").click();
  };
  const shown = async () =>
    (await page.locator("article > div").allInnerTexts()).map((text) => text.replace(/\s+/g, " ").trim());
  const expectShown = (expected) => expect.poll(shown).toEqual(expected);
  const settled = async (expected) => {
    await expectShown(expected);
    await button("Stop").waitFor({ state: "hidden" });
  };
  const HINT = "Ask me for a refund, the time or a story.";

  await page.goto(first.chat.href);
  await send("Helo");
  await settled(["Helo", `You said “Helo”. ${HINT}`]);
  await button("Regenerate").click();
  await settled(["Helo", `I heard “Helo”. ${HINT}`]);
  await button("Edit").click();
  await page.getByLabel("Edited message").fill("<b>Hello</b>");
  await button("Save").click();
  const chat = ["<b>Hello</b>", `You said “<b>Hello</b>”. ${HINT}`];
  await settled(chat);

  await send("A story");
  await expectShown([...chat, "A story", "Once"]);
  await send("Faster");
  await page.getByText("Queued").waitFor();
  await button("Stop").click();
  await button("Remove").click();
  await settled([...chat, "A story", "Once"]);
  await button("Edit").click();
  await page.getByLabel("Edited message").fill("The time");
  await button("Save").click();
  chat.push("The time", expect.stringMatching(/^Your clock says \d+:\d\d:\d\d.*\.$/));
  await settled(chat);

  await page.getByLabel("Files").setInputFiles([
    { name: "dot.png", mimeType: "image/png", buffer: Buffer.from(DOT, "base64") },
    { name: "bill.txt", mimeType: "text/plain", buffer: Buffer.from("45.00") },
  ]);
  await page.getByLabel("Message", { exact: true }).fill("Here");
  await button("Send").evaluate((button) => [button.click(), button.click()]);
  chat.push("bill.txt Here", "Thank you. I have put them on file.");
  await settled(chat);

  await send("A refund");
  await button("Lamp").click();
  await page.getByText("waiting for staff").waitFor();
  await send("Thanks");
  await page.getByText("Queued").waitFor();
  await page.reload();
  await page.getByText("Queued").waitFor();
  await page.getByText("waiting for staff").waitFor();
  expect(await page.locator("img").evaluate((image) => image.decode().then(() => image.naturalWidth))).toBe(
    1,
  );
  await button("Stop").waitFor();
  const sessionId = new URL(page.url()).search.slice(1);
  const staff = await page.context().browser().newPage();
  await staff.goto(`${first.inspector.href}&session=${sessionId}`);
  await button("Approve", staff).click();
  await staff.getByRole("textbox", { name: "Your name" }).fill("Sam");
  await staff.keyboard.press("Enter");
  const paid = "Which order? Lamp Refund for the Lamp: $45.00 paid Your refund is on its way.";
  chat.push("A refund", paid, "Thanks", expect.stringMatching(/“Thanks”.*story\.$/));
  await settled(chat);
  await staff.close();

  await page.locator("article", { hasText: "paid" }).getByRole("button", { name: "Regenerate" }).click();
  await page.getByRole("alert").getByText("You may not go back over a call of refund").waitFor();
  await settled(chat);

  await send("A story");
  await expectShown([...chat, "A story", "Once"]);
  await page.reload();
  await expectShown([...chat, "A story", "Once"]);
  await first.kill();
  const second = await startExample({ STORE, PORT: first.chat.port, STORY_WORD_MS: "1" });
  chat.push("A story", expect.stringMatching(/^Once there was a shipwright (?!.*Once).* The end\.$/));
  await settled(chat);
  const live = await shown();
  expect(await page.getByRole("alert").count()).toBe(0);
  await page.reload();
  await settled(live);

  const token = second.inspector.hash.replace("#token=", "");
  const client = createClient({ url: `${second.inspector.origin}/api`, token });
  const { runs } = await client.runs(sessionId);
  expect(runs.filter(({ kind }) => kind !== "completed").map(({ kind }) => kind)).toEqual(["aborted"]);
  const { entries } = await client.entries(sessionId);
  expect(entries.filter(({ message }) => message.toolName === "refund")).toHaveLength(1);
  expect(problems).toEqual([]);
}, 180_000);
