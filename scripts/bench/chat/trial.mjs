// The served chat: callers who each send a message, wait for its answer, and send the next.
import assert from "node:assert/strict";
import { setTimeout } from "node:timers/promises";
import { cpuOfTrees, measure, percentile } from "../measure.mjs";
import { plain } from "../script.mjs";
import { answer, question, transcript } from "./script.mjs";

const named = (prefix, length) => Array.from({ length }, (_, at) => `${prefix}${at}`);

/**
 * A subject's `serve(job)` gives `ask`, `messages` and `close`, and `seed` for a plan with a history. It may add the
 * `pids` of other processes that work for it, `counts()` of its own, and `isClient` if this process only plays the users.
 */
export async function chat(job) {
  const { plan } = job;
  const { conversations, messages, warmUp, history = 0, callers = conversations } = plan;
  const subject = await (await import(`./${job.runtime}.mjs`)).serve(job);

  /** Each caller has its share of the conversations, and takes them in turn. It gives how long each message took. */
  async function converse(names, first, count, pauseMs) {
    const times = [];
    async function call(_, caller) {
      for (let number = first; number < first + count; number++) {
        for (let at = caller; at < names.length; at += callers) {
          const askedAt = performance.now();
          assert.equal(
            await subject.ask(names[at], `${names[at]}-${number}`, question(number)),
            answer(number),
          );
          times.push(performance.now() - askedAt);
          if (pauseMs) await setTimeout(pauseMs);
        }
      }
    }
    await Promise.all(Array.from({ length: callers }, call));
    return times;
  }

  const names = named("chat", conversations);
  if (history) for (const name of names) await subject.seed(name, transcript(plan, history));
  // Where the plan is about sessions that exist already, the warm-up is their first messages.
  await converse(plan.goesOn ? names : named("warm", conversations), plan.goesOn ? history : 0, warmUp);
  const first = history + (plan.goesOn ? warmUp : 0);
  await setTimeout(100);

  const cpuOfOthers = () => [job.postgres ? [job.postgres.pid] : [], subject.pids ?? []].map(cpuOfTrees);
  const logBefore = await logBytes(job.postgres);
  const countsBefore = (await subject.counts?.()) ?? {};
  const cpuBefore = cpuOfOthers();
  let times;
  const figures = await measure(async () => {
    times = await converse(names, first, messages, plan.pauseMs);
  });
  const [postgresCpuMs, nodesCpuMs] = cpuOfOthers().map((ms, at) => ms - cpuBefore[at]);
  figures.postgresCpuMs = postgresCpuMs;
  figures.cpuMs = (subject.isClient ? 0 : figures.cpuMs) + postgresCpuMs + nodesCpuMs;
  for (const [name, count] of Object.entries((await subject.counts?.()) ?? {}))
    figures[name] = count - countsBefore[name];
  figures.logBytes = (await logBytes(job.postgres)) - logBefore;

  const expected = transcript(plan, first + messages).map(plain);
  for (const name of names) assert.deepEqual(await subject.messages(name), expected);
  await subject.close();
  return { ...figures, medianMs: percentile(times, 50), slowMs: percentile(times, 95) };
}

/** How much PostgreSQL has written to its write-ahead log. */
const logBytes = async (postgres) =>
  postgres ? (await import("../databases.mjs")).logPosition(postgres.url) : 0;
