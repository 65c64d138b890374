import { PassThrough } from "node:stream";
import { messageText } from "keelson";
import { expect, onTestFinished } from "vitest";
import { eventually, usePostgres } from "../../storage-postgres/test/setup.ts";
import { served } from "./support.ts";

const { postgres, test } = usePostgres("streaming from a node that runs nothing");

test("a node that runs nothing streams each delta, to a watcher and to a chat", async () => {
  const text = new PassThrough({ objectMode: true });
  const { client, request } = await served([{ text }], { postgresUrl: postgres.server.url });
  const messages = [{ id: "m", role: "user", parts: [{ type: "text", text: "Hello" }] }];
  const { body } = await request("/api/chat", {
    method: "POST",
    body: JSON.stringify({ id: "s", messages }),
  });
  let chat = "";
  const chatted = (async () => {
    for await (const chunk of body.pipeThrough(new TextDecoderStream())) chat += chunk;
  })();
  const updates = client.watch("s");
  onTestFinished(() => updates.return());
  const until = async (matches) => {
    for (;;) {
      const { value } = await updates.next();
      if (matches(value.snapshot)) return value.event;
    }
  };
  await until(({ operation }) => operation?.status === "running");

  for (const delta of ["One", " two", " three"]) {
    text.write(delta);
    const event = await until(({ operation: { streamingMessage = { content: "" } } }) =>
      messageText(streamingMessage).endsWith(delta),
    );
    expect(event).toMatchObject({ type: "message_update", frame: { delta } });
    await eventually(() => expect(chat).toContain(`"delta":"${delta}"`));
  }
  text.end();
  await chatted;
  expect(chat).toContain('"finishReason":"stop"');
});
