import { AgentHarness, defineTool, memoryRepo, messageText, unwrap } from "keelson";
import { fakeClock } from "keelson/testing";
import { chai, describe, expect, onTestFinished, vi } from "vitest";
import { OLD_NODE } from "../../../scripts/old-node.mjs";
import { startProvider } from "../mock/provider.mjs";
import { connect, SOURCES } from "../mock/sources.mjs";

const realFetch = globalThis.fetch;
globalThis.fetch = (input, init) => {
  if (new URL(input.url ?? input).hostname !== "127.0.0.1") throw new Error("A test tried to leave loopback");
  return realFetch(input, init);
};

for (const name in process.env) if (/_KEY$|_TOKEN$|^AWS_|_PROXY$/i.test(name)) delete process.env[name];

/** Defines the same tests for each source that this Node can run. */
export function eachSource(define, sources = SOURCES) {
  for (const source of sources) describe.skipIf(OLD_NODE && source !== "pi-ai")(source, () => define(source));
}

chai.config.truncateThreshold = 240;
export const eventually = (check) => vi.waitFor(check, { interval: 1, timeout: 20_000 });
export const never = new Promise(() => {});
export const text = (text) => ({ type: "text", text });

/** A tool that keeps the arguments of its calls in `ran`. */
export function tool(name, result = () => "Done", parameters = { type: "object", properties: {} }) {
  const ran = [];
  const execute = (args, call) => {
    ran.push(args);
    return result(args, call);
  };
  return { ran, tools: [defineTool({ name, description: `The ${name} tool`, parameters, execute })] };
}

/** A script that goes by the request, not by its place: it calls `look` when it is told "Look", and else answers. */
export const looking = ({ messages }) =>
  messages.at(-1).role === "user" && messages.at(-1).text.endsWith("Look")
    ? { thinking: "I should look.", toolCalls: [{ name: "look" }] }
    : { text: "Fine" };

/** A provider until the test ends. A script that is a list repeats its last reply. */
export async function serve(script, options) {
  const respond = typeof script === "function" ? script : (_, index) => script[index] ?? script.at(-1);
  const provider = await startProvider(respond, options);
  onTestFinished(provider.close);
  return provider;
}

/** A harness on a fake clock, which skips each wait for a retry and keeps its length in `waits`. */
export async function attach(
  { models, model },
  { repo = memoryRepo(), sessionId = "chat", ...options } = {},
) {
  const clock = fakeClock();
  const session = await repo.open(sessionId, { create: true });
  const { harness } = await AgentHarness.create({ session, models, model, clock, ...options });
  onTestFinished(() => harness.close());
  const waits = [];
  harness.events.on("retry_scheduled", ({ nextAttemptAt }) => {
    const wait = nextAttemptAt - clock.now();
    waits.push(wait);
    void clock.advance(wait);
  });
  const run = async (prompt) => unwrap(await harness.prompt(prompt));
  return {
    harness,
    clock,
    waits,
    run,
    /** The answer to a prompt, or else the outcome, so that a failed expectation shows why. */
    async ask(prompt) {
      const outcome = await run(prompt);
      return outcome.kind === "completed" ? messageText(outcome.finalMessage) : (outcome.error ?? outcome);
    },
    compactions: async () => (await harness.findEntries({ type: "compaction" })).length,
  };
}

/** An agent whose model, of this source and format, is served by a script. */
export async function agent(source, format, script, { model, provider, ...options } = {}) {
  const { url, requests } = await serve(script, provider);
  return { requests, ...(await attach(await connect(source, { url, format, ...model }), options)) };
}

export const refusals = (requests) => requests.flatMap((request) => request.refused ?? []);

/** Each request starts with all of the one before, but for the marks that move to the end of what is cached. */
export function expectEachExtendsTheLast(requests) {
  const plain = (key, value) => {
    if (key === "content" && typeof value === "string") return [text(value)];
    return key === "cache_control" ? undefined : value;
  };
  const sent = requests.map(({ body, system, tools }) =>
    JSON.parse(JSON.stringify([system, tools, ...(body.messages ?? body.input ?? body.contents)], plain)),
  );
  expect(sent.length).toBeGreaterThan(1);
  for (const [at, earlier] of sent.slice(0, -1).entries()) {
    expect(sent[at + 1].slice(0, earlier.length)).toEqual(earlier);
  }
}
