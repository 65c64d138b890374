import { createCluster } from "@keelson/cluster";
import { createHandler, serve } from "@keelson/server";
import { createClient } from "@keelson/server/client";
import { AbstractChat, DefaultChatTransport, lastAssistantMessageIsCompleteWithApprovalResponses } from "ai";
import { createHost, defineTool, memoryRepo, newId, readSnapshots, subagent } from "keelson";
import { scriptedModels } from "keelson/testing";
import { type Browser, chromium } from "playwright-core";
import { afterAll, expect, onTestFinished, vi } from "vitest";
import { findChromium } from "../../../scripts/chromium.mjs";

export { calls, gate, lines, tempDir, tool } from "../../keelson/test/support.ts";

/**
 * A host with a scripted model behind a real server. `wrap` may change the host that the server sees. With
 * `postgresUrl`, that host is a node of a cluster, and another node runs the sessions.
 */
export async function served(
  script = [],
  { agent = {}, repo, wrap = (host) => host, postgresUrl, clock, onOpen, ...options } = {},
) {
  const models = scriptedModels(script);
  const errors = [];
  const onError = (error) => errors.push(error);
  const retry = { baseDelayMs: 1 };
  const running = {
    agent: (id) => ({ models, retry, ...(typeof agent === "function" ? agent(id) : agent) }),
    onError,
    onOpen,
    ...(clock && { clock }),
  };
  const shared = { url: postgresUrl, schema: `test_${newId().toLowerCase()}`, onError };
  const worker = postgresUrl && (await createCluster({ ...shared, ...running }));
  const host = await (worker
    ? createCluster(shared)
    : createHost({ repo: repo ?? (await memoryRepo()), ...running }));
  const server = await serve({ host: wrap(host), onError, ...options });
  const close = async () => {
    await server.close();
    await host.close({ timeoutMs: 0 });
  };
  onTestFinished(async () => {
    await close();
    await worker?.close({ timeoutMs: 0 });
    await host.repo.close();
  });
  const headers = { authorization: `Bearer ${server.token}` };
  const request = (path, init = {}) =>
    fetch(server.url + path, { ...init, headers: { ...headers, ...init.headers } });
  const client = createClient({ url: `${server.url}/api`, token: server.token });
  return { host, repo: host.repo, models, server, client, request, headers, errors, close };
}

/** A client of the same host behind another `authorize`. */
export function clientUnder(host, authorize) {
  const handler = createHandler({ host, authorize });
  return createClient({ url: "http://app.test/api", fetch: (url, init) => handler(new Request(url, init)) });
}

export const eventually = (check) => vi.waitFor(check, { timeout: 30_000, interval: 10 });

export const DAY = 86_400_000;

/** Each page of a list. `load` gets the cursor of the page before. */
export async function pagesOf(load) {
  const pages = [await load(undefined)];
  while (pages.at(-1).cursor) pages.push(await load(pages.at(-1).cursor));
  return pages;
}

/** A tool whose result comes from `resolve`. */
export const external = (name, options) =>
  defineTool({ name, description: name, parameters: { type: "object" }, external: true, ...options });

/** A subagent that has one tool. */
export const clerkWith = (refund) =>
  subagent({ name: "clerk", description: "Refunds", systemPrompt: "Refund.", tools: [refund] });

/** A chat's state, without React. */
export function chatState(messages) {
  const state = {
    status: "ready",
    messages,
    pushMessage: (message) => state.messages.push(structuredClone(message)),
    popMessage: () => state.messages.pop(),
    replaceMessage: (index, message) => state.messages.splice(index, 1, structuredClone(message)),
    snapshot: structuredClone,
  };
  return state;
}

/** What `useChat` wraps, with plain state in place of React's. */
export function openChat({ server, headers, chatId = "chat/1" }, messages = []) {
  const state = chatState(messages);
  return new AbstractChat({
    id: chatId,
    state,
    transport: new DefaultChatTransport({ api: `${server.url}/api/chat`, headers }),
    sendAutomaticallyWhen: lastAssistantMessageIsCompleteWithApprovalResponses,
    onToolCall: () => expect.unreachable("The browser must not be asked to run a tool."),
  });
}

/** The same host with some methods replaced. */
export function withMethods(host, methods) {
  const own = ["execute", "watch"].map((name) => [name, host[name].bind(host)]);
  return { repo: host.repo, ...Object.fromEntries(own), ...methods };
}

/** A host as a cluster node that does not own the session shows it: stored snapshots, late, and no other event. */
export function resyncOnly(host) {
  return withMethods(host, {
    async watch(sessionId, { lane }) {
      const read = async () => {
        const view = await host.repo.open(sessionId, { readOnly: true });
        const snapshots = await readSnapshots(view, { now: Date.now() }).finally(() => view.close());
        return snapshots.find((snapshot) => snapshot.lane === lane);
      };
      const snapshot = await read();
      let timer = null;
      let end = null;
      return {
        snapshot,
        ended: new Promise((resolve) => {
          end = resolve;
        }),
        start(listener) {
          let late = snapshot;
          timer = setInterval(async () => {
            listener({ type: "resync", snapshot: late }, {});
            late = await read().catch(() => late);
          }, 30);
        },
        unsubscribe() {
          clearInterval(timer);
          end();
        },
      };
    },
  });
}

/** The first snapshot of a lane that `matches`. */
export async function until(client, sessionId, matches, options = {}) {
  for await (const { snapshot } of client.watch(sessionId, options)) if (matches(snapshot)) return snapshot;
}

/** What a lane's run waits for, once it can do nothing else. */
export async function waiting(client, sessionId, options) {
  const isWaiting = ({ operation }) => operation?.status === "waiting";
  return (await until(client, sessionId, isWaiting, options)).operation.waits;
}

export const idle = (snapshot) => !snapshot.operation && snapshot.lastResult !== null;

/** Text that streams its strings, and waits for its promises. */
export async function* paced(...pieces) {
  for (const piece of pieces) {
    if (typeof piece === "string") yield piece;
    else await piece;
  }
}

/** The tests of a file share a browser. Each page has storage and cookies of its own. */
let browser: Promise<Browser> | undefined;
afterAll(async () => (await browser)?.close());

/** A page in a real Chromium, and what went wrong on it. Without Chromium the test is skipped, and fails in CI. */
export async function openPage({ skip, task }, { name = "Ann" } = {}) {
  const executablePath = findChromium();
  if (!executablePath) {
    const why = "Chromium is not on PATH. Install it (apt-get install chromium) to test the inspector.";
    if (process.env.CI) throw new Error(why);
    process.stderr.write(`SKIPPED "${task.name}": ${why}\n`);
    skip(why);
  }
  const args = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
  ];
  browser ??= chromium.launch({ executablePath, args });
  // With no GPU, a dot that pulses keeps a good part of a core busy.
  const page = await (await browser).newPage({ reducedMotion: "reduce" });
  // A test may open more pages beside this one.
  onTestFinished(() =>
    Promise.all(
      page
        .context()
        .browser()
        .contexts()
        .map((each) => each.close()),
    ),
  );
  // The inspector would ask for it at the first decision.
  if (name) await page.addInitScript((name) => localStorage.setItem("keelson.name", name), name);
  const problems = [];
  page.on("pageerror", (error) => problems.push(error.message));
  page.on(
    "console",
    (message) => /Content Security|Trusted/i.test(message.text()) && problems.push(message.text()),
  );
  page.on(
    "request",
    (request) => /^(http:\/\/127\.0\.0\.1:|data:)/.test(request.url()) || problems.push(request.url()),
  );
  return { page, problems };
}

/** The inspector's address for a route, with the server's token. */
export const linkTo = ({ url, token }, route = {}) => `${url}/#${new URLSearchParams({ token, ...route })}`;
