import { describe, expect, test } from "vitest";
import { calls, inTurn, NEVER, workspace } from "./support.ts";

const texts = (request) => request.messages.map(({ text }) => text);

test("from a pipe, each line is a turn or the answer to an approval", async () => {
  const { keelson, agent, server, effects } = await workspace(
    inTurn("First.", calls("refund", { order: 7 }), "Refunded."),
  );
  const chat = await keelson(["chat", ...agent], { input: "\ufeffone\r\n\r\ntwo\r\ny\r\n" });
  expect(chat).toMatchObject({ code: 0, stdout: "First.\nRefunded.\n" });
  expect(texts(server.requests[1])).toEqual(["one", "First.", "two"]);
  expect(effects()).toEqual(["refund 7"]);
});

test("a chat that ends on a question leaves it waiting, and the next one asks again", async () => {
  const { keelson, agent, server, effects } = await workspace(
    inTurn(calls("refund", { order: 7 }), "Left alone."),
  );
  expect((await keelson(["chat", ...agent], { input: "go\nyesterday's order\n" })).code).toBe(3);
  const chat = await keelson(["chat", ...agent], { input: "n it is too old\n" });
  expect(chat).toMatchObject({
    code: 0,
    stderr: expect.stringContaining('Needs approval: refund {"order":7}'),
  });
  expect(texts(server.requests[1]).slice(-2)).toEqual([
    expect.stringContaining("it is too old"),
    "yesterday's order",
  ]);
  expect(effects()).toEqual([]);
});

describe.runIf(process.platform === "linux")("at a terminal", () => {
  async function chatting(...replies) {
    const space = await workspace(inTurn(...replies));
    const chat = space.atTerminal(["chat", ...space.agent]);
    await chat.sees("Ctrl-C leaves");
    const queued = (text) =>
      expect
        .poll(async () => JSON.stringify((await space.json(["show"])).queues.steer), { timeout: 40_000 })
        .toContain(text);
    return { ...space, chat, queued };
  }

  test("typing during a run steers it", async () => {
    const { chat, write, server, queued } = await chatting(calls("slow"), "Steered.");
    chat.type("go\r");
    await chat.sees("half way");
    chat.type("in French\r");
    await queued("in French");
    write("release", "");
    await chat.sees("Steered.");
    expect(texts(server.requests[1]).slice(-2)).toEqual(["released", "in French"]);
  });

  test("Esc aborts, and gives back what the model had not seen", async () => {
    const { chat, server, queued, json } = await chatting({ text: ["One two", NEVER] }, "Again.");
    chat.type("go\r");
    await chat.sees("One two");
    chat.type("unseen\r");
    await queued("unseen");
    chat.output.stdout = "";
    chat.type("\u001b");
    await chat.sees("The run was aborted.");
    await chat.sees("unseen");
    chat.type(" words\r");
    await chat.sees("Again.");
    expect(texts(server.requests[1]).at(-1)).toBe("unseen words");
    expect((await json(["show"])).transcript[1].message.stopReason).toBe("aborted");
  });

  test("an approval is asked inline, and one that expires needs no answer", async () => {
    const { chat, effects } = await chatting(
      calls("refund", { order: 7 }),
      calls("hurried", { order: 8 }),
      "Over.",
    );
    chat.type("go\r");
    await chat.sees('Approve refund {"order":7}?');
    chat.type("y\r");
    await chat.sees("Over.");
    expect(effects()).toEqual(["refund 7"]);
  });

  test("a paste is one message, and Ctrl-C leaves its run to go on with", async () => {
    const { chat, server, paste } = await chatting({ text: ["Half", NEVER] }, "Whole.");
    chat.type("\u001b[200~one\rtwo\u001b[201~\r");
    await chat.sees("Half");
    chat.type("\u0003");
    const { code, stdout } = await chat.done;
    expect(code).toBe(3);
    expect(texts(server.requests[0])).toEqual(["one\ntwo"]);
    expect(await paste(stdout)).toMatchObject({ code: 0, stdout: "Whole.\n" });
  });
});
