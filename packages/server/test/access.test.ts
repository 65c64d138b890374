import { get } from "node:http";
import { createHandler, serve, Unauthorized } from "@keelson/server";
import { createClient } from "@keelson/server/client";
import { Hono } from "hono";
import { Closed, messageText } from "keelson";
import { describe, expect, test, vi } from "vitest";
import { calls, gate, idle, paced, served, tool, until, withMethods } from "./support.ts";

const CHAT = JSON.stringify({
  id: "s",
  messages: [{ id: "m", role: "user", parts: [{ type: "text", text: "Hi" }] }],
});
const ROUTES = [
  ...["", "/sessions", "/chat/s/stream", "/chat/s/messages"].map((path) => ["GET", path]),
  ...["", "/entries", "/tree", "/runs", "/runs/r", "/watch"].map((path) => ["GET", `/sessions/s${path}`]),
  ["POST", "/sessions/s/send", '{"message":"Hi"}'],
  ["POST", "/sessions/s/abort", "{}"],
  ["POST", "/sessions/s/continue", "{}"],
  ["POST", "/sessions/s/compact", "{}"],
  ["POST", "/sessions/s/send", "Not JSON"],
  ["POST", "/sessions/s/approve", '{"invocationId":"i"}'],
  ["POST", "/sessions/s/deny", '{"invocationId":"i"}'],
  ["POST", "/chat", CHAT],
];

describe("serve", () => {
  test("it is on loopback, and every route is a 401 without the token", async () => {
    const { server, repo } = await served();
    expect(server.url).toMatch(/^http:\/\/127\.0\.0\.1:\d+$/);
    for (const [method, path, body] of ROUTES) {
      for (const headers of [{}, { authorization: "Bearer wrong" }]) {
        expect((await fetch(`${server.url}/api${path}`, { method, body, headers })).status, path).toBe(401);
      }
    }
    expect(await repo.list()).toEqual([]);
  });

  test("it answers only to the names that it knows", async () => {
    const { server, headers } = await served([], { allowedHosts: ["Agents.test"] });
    const statusAs = (host, path = "/api/sessions") =>
      new Promise((resolve) => {
        get(server.url + path, { headers: { ...headers, host } }, (response) =>
          resolve(response.resume().statusCode),
        );
      });
    expect(
      await Promise.all(["localhost:1", "[::1]:1", "agents.test"].map((host) => statusAs(host))),
    ).toEqual([200, 200, 200]);
    expect([await statusAs("other.test"), await statusAs("localhost.other.test", "/")]).toEqual([403, 403]);
  });

  test("only its own pages, and those of allowed origins, may call it", async () => {
    const { server, request } = await served([], { allowedOrigins: ["http://app.test:5173/"] });
    const from = (origin, init) =>
      request("/api/sessions", { ...init, headers: { origin, ...init?.headers } });
    const statuses = [server.url, "http://app.test:5173", "http://app.test", "null"].map(
      async (origin) => (await from(origin)).status,
    );
    expect(await Promise.all(statuses)).toEqual([200, 200, 403, 403]);
    const preflight = await from("http://app.test:5173", {
      method: "OPTIONS",
      headers: {
        authorization: "",
        "access-control-request-method": "GET",
        "access-control-request-headers": "authorization",
      },
    });
    expect(preflight.headers.get("access-control-allow-origin")).toBe("http://app.test:5173");
    expect(preflight.headers.get("access-control-allow-headers")).toBe("authorization");
  });

  test("a body over the limit is a 413, whether or not it says its length, and one within it is taken", async () => {
    const { request, repo } = await served(["Hello"], { maxBodyBytes: 100 });
    const post = (body) => request("/api/sessions/s/send", { method: "POST", body, duplex: "half" });
    const large = JSON.stringify({ message: "x".repeat(100) });
    expect([(await post(large)).status, (await post(new Blob([large]).stream())).status]).toEqual([413, 413]);
    expect(await repo.list()).toEqual([]);
    expect((await post(new Blob(['\uFEFF{"message":"Hi"}\r\n']).stream())).status).toBe(202);
  });

  test("an unexpected error goes to the log, not to the caller", async () => {
    const wrap = (host) => withMethods(host, { execute: () => Promise.reject(new Error("password=secret")) });
    const { client, errors } = await served([], { wrap });
    await expect(client.send("s", "Hi")).rejects.toMatchObject({
      status: 500,
      message: expect.not.stringContaining("secret"),
    });
    expect(errors).toMatchObject([{ message: "password=secret" }]);
  });

  test("a 503 does not repeat the fault behind it", async () => {
    const closed = new Closed("/srv/secret.db is full", { cause: new Error("ENOSPC") });
    const wrap = (host) => withMethods(host, { execute: async () => ({ ok: false, error: closed }) });
    const { client, errors } = await served([], { wrap });
    await expect(client.send("s", "Hi")).rejects.toMatchObject({
      status: 503,
      message: expect.not.stringContaining("secret"),
    });
    expect(errors).toEqual([closed]);
  });

  test("an empty token and a port in use are refused at the start", async () => {
    const { repo, server } = await served();
    await expect(serve({ repo, token: "" })).rejects.toThrow(/token/);
    await expect(serve({ repo, port: Number(new URL(server.url).port) })).rejects.toThrow(/in use/);
  });
});

describe("mounted in an application", () => {
  const at = (path, init) => new Request(`http://app.test/api${path}`, init);

  test("it needs authorize, and no route works unless that says yes", async () => {
    const { host, repo } = await served();
    expect(() => createHandler({ host })).toThrow(/authorize/);
    for (const verdict of [false, undefined, "yes", new Response(null, { status: 401 })]) {
      const handler = createHandler({ host, authorize: async () => verdict });
      for (const [method, path, body] of ROUTES)
        expect((await handler(at(path, { method, body }))).status, path).toBe(403);
    }
    expect(await repo.list()).toEqual([]);
  });

  test("authorize sees the action and the session, and alone names who decided", async () => {
    const tools = [tool("refund", () => "ok", { approval: true })];
    const { host } = await served([calls("refund"), "Done"], { agent: { tools } });
    const handler = createHandler({
      host,
      basePath: "/agents",
      authorize({ headers }, { action, sessionId }) {
        if (!headers.has("authorization")) throw new Unauthorized("Sign in.");
        return sessionId === "mine" && action !== "abort" && { by: "user-7", mayDecide: true };
      },
    });
    const app = new Hono().all("/agents/*", (http) => handler(http.req.raw));
    const options = { url: "http://app.test/agents", fetch: async (url, init) => app.request(url, init) };
    const client = createClient({ ...options, token: "t" });
    await expect(createClient(options).send("mine", "Go")).rejects.toMatchObject({ status: 401 });
    await expect(client.send("theirs", "Go")).rejects.toMatchObject({ status: 403 });
    await client.send("mine", "Go");
    await expect(client.abort("mine")).rejects.toMatchObject({ status: 403 });
    const { operation } = await until(client, "mine", (snapshot) => snapshot.operation?.approvals.length);
    const decision = await client.approve("mine", operation.approvals[0].invocationId, {
      by: "someone else",
    });
    expect(decision.by).toBe("user-7");
  });

  test("a request that is already aborted starts no work", async () => {
    const { host, repo } = await served();
    const authorize = vi.fn(() => true);
    const init = { method: "POST", body: '{"message":"Hi"}', signal: AbortSignal.abort("gone") };
    expect((await createHandler({ host, authorize })(at("/sessions/s/send", init))).status).toBe(499);
    expect(authorize).not.toHaveBeenCalled();
    expect(await repo.list()).toEqual([]);
  });

  test("a watcher that stalls holds no run back, and gets one snapshot in place of its backlog", async () => {
    const go = gate();
    const deltas = Array.from({ length: 30_000 }, () => "x");
    const { host, client } = await served([{ text: paced(go, ...deltas) }]);
    await client.send("s", "Go");
    const reader = (
      await createHandler({ host, authorize: () => true })(at("/sessions/s/watch"))
    ).body.getReader();
    await reader.read();
    go.resolve();
    await until(client, "s", idle);
    let snapshot = null;
    do {
      const text = Buffer.from((await reader.read()).value).toString();
      expect(text).toMatch(/^event: snapshot\ndata: .*\n\n$/);
      snapshot = JSON.parse(text.slice(text.indexOf("{")));
    } while (!idle(snapshot));
    expect(messageText(snapshot.lastResult.finalMessage)).toHaveLength(deltas.length);
    await reader.cancel();
  });
});
