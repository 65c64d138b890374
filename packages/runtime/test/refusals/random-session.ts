// One seeded session: a random history that two lenient models make, then random restrictions, then plain prompts.
// The provider suite plays the same sessions through the real adapters, so a request has the shape that its mock gives.
import { AgentHarness, defineTool } from "@keelson/runtime";
import { fakeClock } from "@keelson/runtime/testing";
import { memoryRepo, unwrap } from "@keelson/session";
import { expect } from "vitest";

const POISON = "<|poison|>";
const sum = (items, count) => items.reduce((total, item) => total + count(item), 0);
const calls = ({ messages }) => messages.flatMap(({ toolCalls }) => toolCalls);
const images = ({ messages }) => messages.flatMap((message) => message.images);
const texts = ({ messages }) => messages.map(({ text }) => text);
const tokens = (request) => sum(texts(request), ({ length }) => length / 4) + images(request).length * 200;
const follows = (role, next) => (request) =>
  request.messages.some((message, at) => message.role === role && request.messages[at + 1]?.role === next);

/** Each says whether a request is refused. `bad` is the data of an image that the session may hold. */
const RESTRICTIONS = {
  "no thinking": ({ messages }) => messages.some(({ thinking }) => thinking.length > 0),
  "nine-letter ids": (request) => calls(request).some(({ id }) => id && !/^[a-z0-9]{9}$/i.test(id)),
  "one call": ({ messages }) => messages.some(({ toolCalls }) => toolCalls.length > 1),
  "no tool role": ({ messages }) => messages.some(({ role }) => role === "tool"),
  "no user after a result": follows("tool", "user"),
  alternation: follows("user", "user"),
  "no system role": ({ system }) => system !== "",
  "no images": (request) => images(request).length > 0,
  "one bad image": (request, bad) => images(request).some(({ data }) => data === bad),
  "two images": (request) => images(request).length > 2,
  "a word": (request) => texts(request).some((text) => text.includes(POISON)),
  "a word in a response": ({ messages }) =>
    messages.some(({ role, text }) => role === "assistant" && text.includes(POISON)),
  "few messages": ({ messages }) => messages.length > 14,
  "a small window": (request) => tokens(request) > 2500,
  "a window with the output": (request) => tokens(request) + request.maxTokens > 5000,
  "a small body": (request) => JSON.stringify(request.messages).length > 14_000,
};

const ON_TEXT = ["a word", "a word in a response"];
const ON_SIZE = ["few messages", "a small window", "a window with the output", "a small body"];
const ON_IMAGES = ["no images", "one bad image", "two images", ...ON_SIZE];

export const LIMITS = { contextWindow: 200_000, maxTokens: 2000 };

function randomOf(seed) {
  let state = Math.imul(seed + 1, 0x9e3779b9);
  const next = () => {
    state = Math.imul(state ^ (state >>> 15), 0x2c1b3c6d) + 0x6d2b79f5;
    return ((state ^ (state >>> 13)) >>> 0) / 2 ** 32;
  };
  const below = (count) => Math.floor(next() * count);
  return { below, chance: (share) => next() < share, pick: (items) => items[below(items.length)] };
}

/**
 * @param connect Is given `judge`, which gives the status of a refusal, and `reply`. Gives a port and its two models.
 * @param imageOf Makes a different image for each number.
 * @param inspect Is given each harness, and the restrictions as one function.
 */
export async function playSession(seed, { connect, imageOf, inspect = () => {} }) {
  const random = randomOf(seed);
  let rules = [];
  let imageCount = 0;
  const image = () => imageOf(++imageCount);
  const bad = imageOf(1 + random.below(3)).data;
  const refuses = (request) => rules.find(({ name }) => RESTRICTIONS[name](request, bad))?.status;
  const words = (isPlain) =>
    (random.chance(isPlain ? 0 : 0.3) ? "Some long words. ".repeat(random.below(300)) : "Words. ") +
    (random.chance(isPlain ? 0 : 0.1) ? POISON : "");

  /** The turns that were answered since the restrictions began, and what came between them. */
  const log = [];
  let callsDue = 0;
  let failsNext = false;
  let requests = 0;
  const judge = (request) => {
    expect(++requests).toBeLessThan(400);
    return refuses(request);
  };
  const reply = (request) => {
    if (request.tools.length === 0) return { text: "Notes." };
    if (request.maxTokens === 16 || texts(request).at(-1).endsWith("the word OK.")) return { text: "OK" };
    if (failsNext) return { status: 401 };
    log.push(request);
    const toolCalls = Array.from({ length: callsDue }, () => ({ name: "look" }));
    callsDue = 0;
    return { thinking: random.chance(0.4) ? "Hm." : undefined, text: words(rules.length > 0), toolCalls };
  };
  const look = defineTool({
    name: "look",
    description: "Looks",
    parameters: { type: "object", properties: {} },
    execute: () => ({
      content: [{ type: "text", text: words() }, ...(random.chance(0.4) ? [image()] : [])],
      isError: random.chance(0.2),
      terminate: rules.length === 0 && random.chance(0.2),
    }),
  });

  const { models, all } = await connect(judge, reply);
  const repo = memoryRepo();
  const clock = fakeClock();
  let model = all[0];
  let harness = null;
  let id = "0";
  async function open() {
    const session = await repo.open(id, { create: true });
    const options = { session, models, model, clock, tools: [look], systemPrompt: "Be brief." };
    ({ harness } = await AgentHarness.create({ ...options, retry: { baseDelayMs: 0 } }));
    harness.events.on("history_adapted", (event) => void log.push(event));
    harness.events.on("compaction_start", (event) => void log.push(event));
    inspect(harness, refuses);
  }
  async function reopen(how) {
    await harness.close();
    const from = id;
    if (how !== "restart") id += "+";
    if (how === "fork") await (await repo.fork(from, { id })).close();
    if (how === "export") await repo.import(id, repo.export(from));
    await open();
  }

  await open();
  try {
    for (let left = 2 + random.below(7); left > 0; left--) {
      const step = random.pick(["say", "say", "call", "call", "fail", "switch", "compact"]);
      if (step === "switch") {
        model = all.find((other) => other !== model);
        await reopen("restart");
      } else if (step === "compact") {
        await harness.compact();
      } else {
        callsDue = step === "call" ? 1 + random.below(3) : 0;
        failsNext = step === "fail";
        await harness.prompt({ prompt: words(), images: random.chance(0.3) ? [image()] : [] });
        failsNext = false;
      }
    }

    const share = random.pick([0.1, 0.25, 0.6]);
    const names = Object.keys(RESTRICTIONS).filter(() => random.chance(share));
    rules = names.map((name) => ({ name, status: random.chance(0.15) ? 500 : 400 }));
    const has = (some) => some.some((name) => names.includes(name));
    log.length = 0;
    for (let turn = 0; turn < 4; turn++) {
      callsDue = turn > 0 ? random.below(3) : 0;
      const prompt = `Prompt ${turn}`;
      const from = log.length;
      const outcome = unwrap(await harness.prompt(prompt));
      expect(outcome.error ?? outcome.kind, `seed ${seed}: ${names}`).toBe("completed");
      expect(texts(log.slice(from).find(({ messages }) => messages)).at(-1)).toContain(prompt);
      if (random.chance(0.5)) await reopen(random.pick(["restart", "fork", "export"]));
    }

    let before = null;
    for (const item of log) {
      const left = item.changes?.filter(({ at }) => at !== undefined) ?? [];
      if (item.type === "compaction_start") expect(has(ON_SIZE), `seed ${seed} compacted`).toBe(true);
      if (left.some(({ kind }) => kind === "image"))
        expect(has(ON_IMAGES), `seed ${seed} lost an image`).toBe(true);
      if (left.some(({ kind }) => kind === "message"))
        expect(has(ON_TEXT), `seed ${seed} lost a message`).toBe(true);
      if (item.type === "compaction_start") before = null;
      if (!item.messages) continue;
      // A limit on the whole request can be met only at the cost of something that was taken before.
      const makesRoom = has(["two images", ...ON_SIZE]) && log[log.indexOf(item) + 1]?.changes;
      if (before && !makesRoom)
        expect(
          [item.system, ...item.messages.slice(0, before.messages.length)],
          `seed ${seed}: ${names}`,
        ).toEqual([before.system, ...before.messages]);
      before = item;
    }
    return { names, log, requests };
  } finally {
    await harness.close();
  }
}

/** `REFUSAL_SEEDS=5000` plays that many, and `REFUSAL_SEEDS=120-121` plays from one up to the other. */
export function seeds(byDefault) {
  const [to, from = 0] = (process.env.REFUSAL_SEEDS ?? `${byDefault}`).split("-").map(Number).reverse();
  return Array.from({ length: to - from }, (_, index) => from + index);
}
