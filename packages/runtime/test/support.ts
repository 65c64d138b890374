import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { AgentHarness, defineTool } from "@keelson/runtime";
import { fakeClock, scriptedModels } from "@keelson/runtime/testing";
import { memoryStore, messageText, Repo } from "@keelson/session";
import { onTestFinished, vi } from "vitest";

/** For each backend, makes an empty store and gives the function that opens it. The facade adds those on disk. */
export const STORES = {
  memory() {
    const store = memoryStore();
    return () => store;
  },
};

/** What `describe.each(BACKENDS)` runs on. The facade's `on-disk` tests run those files again with another name here. */
export const BACKENDS = ["memory"];

export function tempDir() {
  const directory = mkdtempSync(join(tmpdir(), "keelson-"));
  onTestFinished(() => rmSync(directory, { recursive: true, force: true }));
  return directory;
}

/** A promise with its `resolve` and `reject`. */
export function gate() {
  const parts = {};
  const promise = new Promise((resolve, reject) => Object.assign(parts, { resolve, reject }));
  return Object.assign(promise, parts);
}

/** A tool that takes any object. */
export const tool = (name, execute, more = {}) =>
  defineTool({ name, description: name, parameters: { type: "object" }, execute, ...more });

/** A reply that calls these tools with no arguments. */
export const calls = (...names) => ({ toolCalls: names.map((name) => ({ name })) });

export const until = (check) => vi.waitFor(check, { timeout: 20_000, interval: 2 });

/** The text of a request's last message. */
export const lastText = (request) => messageText(request.messages.at(-1));

/** A model that calls the tools named in a user's message ("call a b"), and else repeats what it was last told. */
export function obedient(request) {
  const text = lastText(request);
  if (request.messages.at(-1).role !== "user" || !text.startsWith("call ")) return `re: ${text}`;
  const names = text.split(" ").slice(1);
  return { toolCalls: names.map((name) => ({ name, args: { task: `call ${name}_tool` } })) };
}

export const answerText = async (receipt) => messageText((await receipt.answer()).finalMessage);

/** Messages as "role: text". */
export const lines = (messages) => messages.map((message) => `${message.role}: ${messageText(message)}`);

/** A lane's whole branch: messages as "role: text", other entries by type. */
export async function history(lane) {
  const entries = await lane.findEntries({ order: "oldestFirst" });
  return entries.map((entry) => (entry.type === "message" ? lines([entry.message])[0] : entry.type));
}

/** Resolves with the next event of this type that `matches`. */
export function nextEvent(harness, type, matches = () => true) {
  return new Promise((resolve) => {
    const stop = harness.events.on(type, (event) => {
      if (!matches(event)) return;
      stop();
      resolve(event);
    });
  });
}

/**
 * One session on a real backend, which a test opens and reopens. Closing writes nothing, so `open` again is a crash.
 * Every storage call is logged, and `before` and `after` can hold or fail one by its method's name.
 */
export function world(backend = "memory") {
  const openStore = STORES[backend]();
  const self = {
    clock: fakeClock(),
    /** `{ method, args }` for each storage call since the last `open`. */
    log: [],
    before: {},
    after: {},
    repo: undefined,
    harness: undefined,
    /** The writes of each commit since the last `open`. */
    get commits() {
      return self.log.filter(({ method }) => method === "commit").map(({ args }) => args[0]);
    },
    async close() {
      await self.harness?.close().catch(() => {});
      await self.repo?.close().catch(() => {});
      self.harness = self.repo = undefined;
    },
    /** Closes what is open, and opens the bare session. */
    async session() {
      await self.close();
      const store = await openStore();
      const open = async (...args) => tap(await store.open(...args), self);
      self.repo = new Repo(bind(store, { open }));
      self.log = [];
      return self.repo.open("s", { create: true });
    },
    /** Closes what is open, and attaches a new harness with this script (or port) and these options. */
    async open(script = [], options = {}, context = undefined) {
      const models = script.stream ? script : scriptedModels(script);
      const session = await self.session();
      const { harness, open } = await AgentHarness.create(
        { session, models, clock: self.clock, ...options },
        context,
      );
      self.harness = harness;
      return { harness, open, models, session };
    },
  };
  onTestFinished(self.close);
  return self;
}

function bind(target, own) {
  return new Proxy(target, {
    get: (_, name) =>
      own[name] ?? (typeof target[name] === "function" ? target[name].bind(target) : target[name]),
  });
}

function tap(storage, taps) {
  const methods = [
    "commit",
    "sync",
    "getEntry",
    "scanBranch",
    "scanEntries",
    "getValue",
    "scanValues",
    "pageValues",
    "readList",
    "readUsage",
  ];
  const tapped = methods.map((method) => [
    method,
    async (...args) => {
      taps.log.push({ method, args });
      await taps.before[method]?.(...args);
      const result = await storage[method](...args);
      await taps.after[method]?.(...args);
      return result;
    },
  ]);
  return bind(storage, Object.fromEntries(tapped));
}
