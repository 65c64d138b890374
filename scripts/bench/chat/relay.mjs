// How long a delta takes from the model on a worker to a watcher on another node. Each delta is the time it was made.
import assert from "node:assert/strict";
import { setTimeout } from "node:timers/promises";
import { applyEvent } from "keelson";
import { percentile } from "../measure.mjs";
import { plain } from "../script.mjs";
import { serve } from "./keelson.mjs";
import { machineMs, question, STAMP_LENGTH, transcript } from "./script.mjs";

const PATIENCE_MS = 10_000;

export async function relay(job) {
  const { history, messages, deltas } = job.plan;
  const node = await serve(job);
  await node.seed("watched", transcript({}, history));
  const watch = await node.watch("watched");
  let view = watch.snapshot;
  let arrivals = [];
  let seen = "";
  let answerAt;
  watch.start((event) => {
    const now = machineMs();
    view = applyEvent(view, event);
    if (view.transcript.length < answerAt) return;
    const message = view.transcript[answerAt]?.message ?? view.operation?.streamingMessage;
    const text = message ? plain(message).text : "";
    while (seen.length < text.length) {
      const stamp = text.slice(seen.length, seen.length + STAMP_LENGTH);
      arrivals.push({ delayMs: now - Number(stamp), isEvent: event.type !== "resync" });
      seen += stamp;
    }
  });

  // The first message is the warm-up.
  for (let number = 0; number <= messages; number++) {
    if (number === 1) arrivals = [];
    [seen, answerAt] = ["", view.transcript.length + 1];
    const answer = await node.ask("watched", `message-${number}`, question(number));
    const deadline = Date.now() + PATIENCE_MS;
    while (view.transcript.length <= answerAt && Date.now() < deadline) await setTimeout(5);
    assert.equal(seen, answer);
  }
  assert.equal(arrivals.length, messages * deltas);
  await node.close();
  const delays = arrivals.map(({ delayMs }) => delayMs);
  return {
    medianMs: percentile(delays, 50),
    slowMs: percentile(delays, 95),
    eventsPercent: (100 * arrivals.filter(({ isEvent }) => isEvent).length) / arrivals.length,
  };
}
