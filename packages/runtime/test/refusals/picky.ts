import { scriptedModels } from "@keelson/runtime/testing";
import { messageText, unwrap } from "@keelson/session";
import { calls, NO_BACKOFF, requestText, tool, world } from "../machine/support.ts";

export const REFUSED = { error: { message: "Ref 7f3a", status: 400, refused: true } };
export const FILTERED = { error: { message: "Blocked", filtered: true } };
export const BROKEN = { error: { message: "Template error", status: 500, retryable: true } };
export const OTHER = {
  provider: "scripted",
  id: "other",
  api: "scripted",
  contextWindow: 200_000,
  maxTokens: 1000,
};

export const image = (data) => ({ type: "image", mimeType: "image/png", data });
export const blocks = ({ messages }) => messages.flatMap(({ content }) => content);
export const imagesOf = (request) =>
  blocks(request).flatMap(({ type, data }) => (type === "image" ? data : []));
export const hasResult = ({ messages }) => messages.some(({ role }) => role === "toolResult");
export const hasBadImage = (request) => imagesOf(request).includes("BAAD");
export const says = (word) => (request) => requestText(request).includes(word);
export const append = (harness, content) => harness.appendMessage({ role: "user", content });
export const looks = (request) =>
  messageText(request.messages.at(-1)).endsWith("Look") ? calls("look") : "Fine";
export const shots = (...data) => [tool("look", () => ({ content: [image(data.shift())] }))];
export const reader = [tool("look", () => "Seen")];

/** A harness whose model refuses what `refuses` says. `ask` gives the answer or the error, and the run's requests. */
export async function picky(refuses, options = {}, script = looks) {
  const w = world();
  const models = script.stream ? script : scriptedModels(script, { refuses, model: options.model });
  const { harness } = await w.open(models, { retry: NO_BACKOFF, ...options });
  const adapted = [];
  harness.events.on("history_adapted", ({ description }) => void adapted.push(description));
  async function ask(...prompt) {
    const from = models.requests.length;
    const { error, finalMessage, kind } = unwrap(await harness.prompt(...prompt));
    const requests = models.requests.slice(from);
    return {
      answer: kind === "completed" ? messageText(finalMessage) : (error ?? kind),
      requests,
      last: requests.at(-1),
    };
  }
  return { w, harness, models, adapted, ask };
}

/** For a model that fails in another way than `refuses` has it, and so answers the probes itself. */
export const failing = (when, failure, otherwise = looks) =>
  scriptedModels((request) => (when(request) ? failure : otherwise(request)));
