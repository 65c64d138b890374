import { attempt, emptyMessage } from "@keelson/providers";
import { afterEach, describe, expect, test, vi } from "vitest";
import { chatEnd, TEXT } from "./support.ts";

afterEach(() => vi.unstubAllGlobals());

const event = (data, ending = "\n\n") => `data: ${JSON.stringify(data)}${ending}`;
const delta = (content, ending?) => event({ choices: [{ delta: { content } }] }, ending);

/** Each way in which a library reads a body, as the chunks that it gets. */
const READERS = {
  "a loop": (response) => response.body,
  async *"a reader"(response) {
    const reader = response.body.getReader();
    try {
      for (let next = await reader.read(); !next.done; next = await reader.read()) yield next.value;
      await reader.closed;
    } finally {
      await reader.cancel();
    }
  },
  "a pipe": (response) => response.body.pipeThrough(new TransformStream()),
};

/** One attempt whose body comes in these chunks. An error among them breaks the connection. */
async function receive(read, chunks, wanted = Number.POSITIVE_INFINITY) {
  const left = [...chunks];
  const cancel = vi.fn();
  const pull = (controller) => {
    const chunk = left.shift();
    if (chunk instanceof Error) controller.error(chunk);
    else if (chunk) controller.enqueue(new Uint8Array(Buffer.from(chunk)));
    else controller.close();
  };
  const body = new ReadableStream({ pull, cancel }, { highWaterMark: 0 });
  vi.stubGlobal("fetch", async () => new Response(body));
  const call = {
    model: { provider: "acme", id: "a", api: "a", contextWindow: 1e6, maxTokens: 4096 },
    options: {},
    signal: new AbortController().signal,
  };
  const got: Uint8Array[] = [];
  const response = await attempt(call, {
    start: () => fetch("http://127.0.0.1/chat/completions"),
    async read(started) {
      for await (const chunk of read(await started)) if (got.push(chunk) === wanted) break;
      return { message: { ...emptyMessage(call), content: TEXT, stopReason: "stop" } };
    },
  });
  return { ...response, got, text: Buffer.concat(got).toString(), cancel };
}

describe.each(Object.entries(READERS))("a body that is read by %s", (_name, read) => {
  test("is whole and its verdict is seen, wherever it is split", async () => {
    const sent = Buffer.from(delta("né 🙂", "\r\n\r\n") + event(chatEnd("content_filter"), ""));
    for (let at = 1; at < sent.length; at++) {
      const { text, got, failure } = await receive(read, [sent.subarray(0, at), sent.subarray(at)]);
      expect(text).toBe(sent.toString());
      expect(got.filter((chunk) => chunk.at(-1) === 13)).toEqual([]);
      expect(failure).toMatchObject({ filtered: true });
    }
  });

  test("comes in small pieces of whole lines, if it came in a burst", async () => {
    const sent = delta("abc").repeat(1000) + event(chatEnd("stop"));
    const { text, got, failure } = await receive(read, [sent]);
    expect([text, failure]).toEqual([sent, undefined]);
    expect(got.filter((chunk) => chunk.length > 4096 || chunk.at(-1) !== 10)).toEqual([]);
  });

  test("fails as a broken connection, after what had come", async () => {
    const { text, failure, message } = await receive(read, [delta("a"), new TypeError("terminated")]);
    expect([text, message.stopReason, failure.retryable]).toEqual([delta("a"), "error", true]);
  });

  test("lets go of its connection when the library stops early", async () => {
    const { cancel } = await receive(read, Array(100).fill(delta("a")), 1);
    await vi.waitFor(() => expect(cancel).toHaveBeenCalledOnce(), 30_000);
  });
});
