import { createCluster } from "@keelson/cluster";
import { messageText } from "keelson";
import { scriptedModels } from "keelson/testing";
import { onTestFinished } from "vitest";
import { calls } from "../../keelson/test/support.ts";

/** "use X" calls tool X. Anything else is answered with itself. */
function respond({ messages }) {
  const text = messageText(messages.at(-1));
  return text.startsWith("use ") ? calls(text.slice(4)) : `re: ${text}`;
}

export async function join(url, options = {}) {
  const errors = [];
  const node = await createCluster({ url, onError: (error) => errors.push(error), ...options });
  onTestFinished(() => node.close({ timeoutMs: 0 }));
  return Object.assign(node, { errors });
}

export const agentWith =
  (tools = [], more = {}) =>
  () => ({ models: scriptedModels(respond), tools, ...more });

export const answer = async (sent) => (await sent).value.answer();
