// The users of a Keelson server that runs in another process. Their own CPU time is not the server's.
import assert from "node:assert/strict";
import { createClient } from "@keelson/server/client";
import { plain } from "../script.mjs";

/** `POST send`, and a watch of each conversation that stays open. */
function overApi(client) {
  const watches = new Map();
  return async (conversation, id, text) => {
    const { entryId } = await client.send(conversation, text, { id });
    if (!watches.has(conversation))
      watches.set(conversation, client.watch(conversation)[Symbol.asyncIterator]());
    for (;;) {
      const { operation, transcript } = (await watches.get(conversation).next()).value.snapshot;
      if (!operation && transcript.some((entry) => entry.id === entryId))
        return plain(transcript.at(-1).message).text;
    }
  };
}

/** One request to the route of `useChat`, whose response streams the answer. */
function overChatRoute({ url, token }) {
  return async (conversation, id, text) => {
    const response = await fetch(`${url}/chat`, {
      method: "POST",
      headers: { authorization: `Bearer ${token}`, "content-type": "application/json" },
      body: JSON.stringify({
        id: conversation,
        messages: [{ id, role: "user", parts: [{ type: "text", text }] }],
      }),
    });
    const body = await response.text();
    assert.ok(response.ok, body);
    const chunks = [...body.matchAll(/^data: (\{.*)$/gm)].map(([, json]) => JSON.parse(json));
    return chunks.map(({ type, delta }) => (type === "text-delta" ? delta : "")).join("");
  };
}

export function usersOf(server, route) {
  const client = createClient(server.ready);
  return {
    isClient: true,
    pids: [server.pid],
    ask: route === "chat" ? overChatRoute(server.ready) : overApi(client),
    async messages(conversation) {
      for await (const { snapshot } of client.watch(conversation))
        return snapshot.transcript.map(({ message }) => plain(message));
    },
    close: server.stop,
  };
}
