import { messageText, piModels, unwrap } from "keelson";
import { describe, expect, onTestFinished, test } from "vitest";
import { startModelServer } from "../../../scripts/model-server.mjs";
import {
  calls,
  elapse,
  eventually,
  gate,
  history,
  NO_BACKOFF,
  never,
  nextEvent,
  records,
  results,
  snapshotOf,
  tool,
} from "../../runtime/test/machine/support.ts";
import { world } from "./support.ts";

const GO = { prompt: "Go", operationId: "run" };
const problem = (status, message, headers) => ({ status, headers, body: { error: { message } } });

describe.each(["openai", "anthropic"])("through pi-ai in the %s format", (format) => {
  async function serve(script, options = {}) {
    const server = await startModelServer(
      typeof script === "function" ? script : (_, index) => script[index],
    );
    onTestFinished(server.close);
    const w = world("sqlite");
    const model = server.model(format);
    const open = async (more) => (await w.open(piModels(), { model, ...options, ...more })).harness;
    return { w, server, open, harness: await open(), requests: server.requests };
  }

  test.each([
    ["seconds", () => "30"],
    ["a date", (now) => new Date(now + 30_000).toUTCString()],
  ])("Retry-After in %s and the attempt count hold through a crash", async (_, header) => {
    const { w, harness, open, requests } = await serve(
      () => problem(429, "Slow down", { "retry-after": header(w.clock.now()) }),
      { retry: { maxAttempts: 2 } },
    );
    const nextAttemptAt = w.clock.now() + 30_000;
    void harness.prompt(GO);
    await nextEvent(harness, "retry_scheduled");
    await w.clock.advance(10_000);

    const reopened = await open({ retry: undefined });
    expect((await snapshotOf(reopened)).operation.retry).toEqual({
      attempt: 2,
      maxAttempts: 2,
      nextAttemptAt,
    });
    const run = reopened.resume();
    await eventually(() => expect(w.clock.timers).toEqual([nextAttemptAt]));
    await w.clock.advance(19_999);
    expect([requests.length, w.clock.timers]).toEqual([1, [nextAttemptAt]]);
    await w.clock.advance(1);
    expect(unwrap(await run).error.code).toBe("retries_exhausted");
    expect(requests).toHaveLength(2);
  });

  test("endless 500s make exactly maxAttempts requests", async () => {
    const { harness, requests } = await serve(() => problem(500, "Down"), {
      retry: { ...NO_BACKOFF, maxAttempts: 4 },
    });
    expect(unwrap(await harness.prompt(GO)).error.code).toBe("retries_exhausted");
    expect(requests).toHaveLength(4);
  });

  test("the status decides before the text", async () => {
    const { harness, requests } = await serve(() => problem(401, "Error 503: overloaded, please retry"));
    expect(unwrap(await harness.prompt(GO)).error.code).toBe("provider_error");
    expect(requests).toHaveLength(1);
  });

  test("a stream that goes silent is dropped and retried", async () => {
    const { w, harness, requests } = await serve([{ text: ["one", never] }, "Done"], { retry: NO_BACKOFF });
    const run = harness.prompt(GO);
    await nextEvent(harness, "message_update");
    await elapse(w, 300_000);

    expect(unwrap(await run).kind).toBe("completed");
    expect(await history(harness)).toEqual(["user: Go", "assistant: one", "assistant: Done"]);
    await requests[0].closed;
    expect(w.clock.timers).toEqual([]);
  });

  test("a slow, steady stream is left alone", async () => {
    const pauses = [gate(), gate(), gate()];
    const { w, harness, requests } = await serve([{ text: pauses.flatMap((pause) => ["la", pause]) }]);
    const run = harness.prompt(GO);
    for (const pause of pauses) {
      await nextEvent(harness, "message_update");
      await w.clock.advance(299_000);
      pause.resolve();
    }
    expect(messageText(unwrap(await run).finalMessage)).toBe("lalala");
    expect(requests).toHaveLength(1);
  });

  test("an abort closes the connection and keeps the text", async () => {
    const { harness, requests } = await serve([{ text: ["one two", never] }]);
    void harness.prompt(GO);
    await nextEvent(harness, "message_update");
    const { finalMessage } = unwrap(await harness.abort());
    expect([messageText(finalMessage), finalMessage.stopReason]).toEqual(["one two", "aborted"]);
    await requests[0].closed;
  });

  test.each([
    ["a stream with no finish reason", { text: "Half", cut: "end" }],
    ["a stream that ends inside a call", { ...calls("pay"), cut: "end" }],
    ["a dropped connection", { text: "Half", cut: "reset" }],
    ["a 200 with an HTML body", { status: 200, body: "<html>Sign in</html>" }],
    ["a 200 with no body", { status: 200, body: "" }],
  ])("%s is retried, and is never an answer", async (_, reply) => {
    const { harness, requests } = await serve([reply, "Done"], {
      retry: NO_BACKOFF,
      tools: [tool("pay", () => "Paid")],
    });
    expect(messageText(unwrap(await harness.prompt(GO)).finalMessage)).toBe("Done");
    expect(requests[1].body).toEqual(requests[0].body);
    expect(await results(harness)).toEqual([]);
  });

  test.each([
    ["length", /output limit cut its arguments/],
    ["stop", /not a whole JSON object/],
  ])("cut arguments that end in %s never run, and the model is told why", async (finish, why) => {
    let runs = 0;
    const cut = { toolCalls: [{ name: "write", arguments: '{"path":"a","text":"hel' }], finish };
    const { harness, requests } = await serve([cut, "Done"], { tools: [tool("write", () => runs++)] });
    expect(unwrap(await harness.prompt(GO)).kind).toBe("completed");
    expect(runs).toBe(0);
    expect(requests[1].messages.at(-1)).toMatchObject({ role: "tool", text: expect.stringMatching(why) });
  });

  test("calls that share an id each run, and have unique ids on the wire", async () => {
    const call = (n) => ({ name: "echo", id: "call_0", arguments: { n } });
    const { harness, requests } = await serve(
      [{ toolCalls: [call(1), call(2)] }, { toolCalls: [call(3)] }, "Done"],
      {
        tools: [tool("echo", ({ n }) => n)],
      },
    );
    expect(unwrap(await harness.prompt(GO)).kind).toBe("completed");

    const { messages } = requests[2];
    const sent = messages.flatMap(({ toolCalls = [] }) => toolCalls);
    expect(new Set(sent.map(({ id }) => id)).size).toBe(3);
    expect(messages.filter(({ role }) => role === "tool")).toEqual(
      sent.map(({ id }, index) => ({ role: "tool", toolCallId: id, text: `${index + 1}` })),
    );
  });

  test("another model is sent no foreign signature, and history keeps it", async () => {
    const signed = { thinking: "Hmm", signature: "c2lnbmVk", ...calls("look") };
    const { server, harness, requests } = await serve([signed, "Done", "Again"], {
      tools: [tool("look", () => "Seen")],
      thinkingLevel: "low",
    });
    await harness.setModel(server.model("anthropic", { id: "first" }));
    await harness.prompt(GO);
    const before = await harness.findEntries();
    await harness.setModel(server.model(format));

    expect(unwrap(await harness.prompt("More")).kind).toBe("completed");
    expect(requests.map(({ body }) => JSON.stringify(body).includes("c2lnbmVk"))).toEqual([
      false,
      true,
      false,
    ]);
    expect((await harness.findEntries()).slice(2)).toEqual(before);
    expect(JSON.stringify(before)).toContain("c2lnbmVk");
  });

  test("images that draw a 413 are not sent again, and the session goes on", async () => {
    const { harness, requests } = await serve(({ bytes }) =>
      bytes > 1_000_000 ? problem(413, "Request Entity Too Large") : "Fine",
    );
    const images = [{ type: "image", data: "A".repeat(500_000), mimeType: "image/png" }];
    for (const prompt of ["One", "Two", "Three", "Four"]) {
      const outcome = unwrap(await harness.prompt({ prompt, images: prompt === "Four" ? [] : images }));
      expect(outcome.kind).toBe("completed");
      // Only one fits, and that is the prompt's own.
      const shown = requests.at(-1).body.messages.map((message) => JSON.stringify(message));
      expect(
        shown
          .filter((message) => message.length > 500_000)
          .map((message) => /One|Two|Three/.exec(message)[0]),
      ).toEqual([prompt === "Four" ? "Three" : prompt]);
    }
    // The second image is refused with the first, two probes confirm that, and the third is refused twice with the second.
    expect(requests.filter(({ bytes }) => bytes > 1_000_000)).toHaveLength(5);
    expect(requests.at(-1).messages.map(({ text }) => text)).toContainEqual(expect.stringMatching(/^One/));
  });

  test("an image that the provider cannot read is left out, and the run goes on", async () => {
    const broken = { type: "image", data: "YnJva2Vu", mimeType: "image/png" };
    const { harness, requests } = await serve(
      ({ body }, index) => {
        if (JSON.stringify(body).includes(broken.data)) return problem(400, "Could not process image");
        return index === 0 ? calls("draw") : "Done";
      },
      { tools: [tool("draw", () => ({ content: [broken] }))] },
    );
    expect(unwrap(await harness.prompt(GO)).kind).toBe("completed");
    const whole = requests.filter(
      ({ body, messages }) =>
        (body.max_tokens ?? body.max_completion_tokens) !== 16 && messages[0].text === "Go",
    );
    expect([whole.length, whole.at(-1)]).toEqual([3, requests.at(-1)]);
    expect(await history(harness)).not.toContain("compaction");
    expect(requests.at(-1).messages.at(-1).text).toMatch(/image was left out/);
    expect(await results(harness)).toMatchObject([{ content: [broken] }]);
  });

  test.each([
    [3, ["user: Go", "assistant: "]],
    [0, ["user: Go", "assistant: ", "assistant: Done"]],
  ])("an empty response with %i output tokens leaves %j", async (output, expected) => {
    const { harness } = await serve([{ usage: { output } }, "Done"], { retry: NO_BACKOFF });
    expect(unwrap(await harness.prompt(GO)).kind).toBe("completed");
    expect(await history(harness)).toEqual(expected);
  });

  test("the wire history only grows, through a restart", async () => {
    const { harness, open, requests } = await serve([calls("look"), "Done", "Again"], {
      tools: [tool("look", () => "Seen \ud800")],
    });
    await harness.prompt(GO);
    await (await open()).prompt("More");
    expect(requests[2].messages.slice(0, 3)).toEqual(requests[1].messages);
    expect(requests[2].messages[2].text).toBe("Seen \ufffd");
  });

  test("no key, header or URL reaches the store, even when the provider repeats them", async () => {
    const { w, server, requests } = await serve(({ headers }) =>
      problem(500, `At ${server.url} with ${JSON.stringify(headers)}`),
    );
    const model = server.model(format);
    const { harness } = await w.open(piModels({ models: [model], apiKey: "key-3f9a17c2" }), {
      model,
      streamOptions: { headers: { "x-tenant": "header-8d41e6b0" } },
    });
    await harness.setModel(model);
    await harness.accept({ kind: "prompt", ...GO });
    expect(unwrap(await harness.drive({ operationId: "run" })).reason).toBe("retry");

    const stored = JSON.stringify([w.commits, await records(w)]);
    expect(stored).toContain("x-tenant");
    for (const secret of ["key-3f9a17c2", "header-8d41e6b0"]) {
      expect(JSON.stringify(requests[0].headers)).toContain(secret);
      expect(stored).not.toContain(secret);
    }
    expect(stored).not.toContain(server.url);
  });
});
