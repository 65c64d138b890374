// A turn as a provider serves it: a long request, and an answer that comes slowly over a socket.
import assert from "node:assert/strict";
import { streamSimple } from "@mariozechner/pi-ai";
import { measure } from "./measure.mjs";
import { DELTA, filler, HURRY, KILOBYTE, plain, response } from "./script.mjs";

/** Turns that the server does not pace, so that the compiler has seen the code before the clock starts. */
const WARM_UP_TURNS = 12;

/** Each gives `turn(text)`, which resolves to the answer, and `close`. */
const SUBJECTS = {
  async keelson(job, history, heard) {
    const { AgentHarness, unwrap } = await import("keelson");
    const { appendMessages, openRepo } = await import("./subjects/keelson.mjs");
    const repo = await openRepo(job);
    const session = await repo.create({ id: "bench" });
    await appendMessages(session, history);
    const { harness } = await AgentHarness.create({ session, model: job.served });
    (await harness.watch()).start(({ frame }) => frame?.type === "text_delta" && heard(frame.delta));
    return {
      turn: async (text) => unwrap(await harness.prompt(text)).finalMessage,
      close: () => repo.close(),
    };
  },
  "pi-ai": async ({ served }, messages, heard) => ({
    async turn(text) {
      messages.push({ ...filler(), content: [{ type: "text", text }] });
      const stream = streamSimple(served, { messages }, { apiKey: "none" });
      for await (const { type, delta } of stream) if (type === "text_delta") heard(delta);
      messages.push(await stream.result());
      return messages.at(-1);
    },
    close() {},
  }),
};

/** The server sets the time from the first delta to the last. `edgesMs` is the rest, which the subject answers for. */
export async function paced(job) {
  const { answers, deltas, historyKilobytes } = job.plan;
  const { api, provider, id: model } = job.served;
  const answered = () => ({ ...response([{ type: "text", text: KILOBYTE }], "stop"), api, provider, model });
  const history = Array.from({ length: historyKilobytes }, (_, at) => (at % 2 ? answered() : filler()));
  let streamed;
  const subject = await SUBJECTS[job.runtime](job, history, (delta) => {
    streamed.lastAt = performance.now();
    streamed.firstAt ??= streamed.lastAt;
    streamed.text += delta;
  });
  async function turn(text) {
    streamed = { text: "" };
    assert.equal(plain(await subject.turn(text)).text, DELTA.repeat(deltas));
    assert.equal(streamed.text, DELTA.repeat(deltas));
    return streamed.lastAt - streamed.firstAt;
  }

  for (let done = 0; done < WARM_UP_TURNS; done++) await turn(HURRY);
  await turn("Go");
  let streamingMs = 0;
  const figures = await measure(async () => {
    for (let done = 0; done < answers; done++) streamingMs += await turn("Go");
  });
  await subject.close();
  return { ...figures, edgesMs: figures.wallMs - streamingMs };
}
