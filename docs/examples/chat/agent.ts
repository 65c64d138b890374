// A shop's agent. Its model is a script, so it needs no key. For a real one, give `model` in place of `models`.
import { setTimeout as sleep } from "node:timers/promises";
import { defineTool, type ModelRequest, messageText } from "keelson";
import { type ScriptedReply, scriptedModels } from "keelson/testing";
import { z } from "zod";

const tools = [
  // The person in the chat answers this one, and their browser the next.
  defineTool({
    name: "ask",
    description: "Ask the customer to choose",
    parameters: z.object({ question: z.string(), choices: z.array(z.string()) }),
    external: "client",
  }),
  defineTool({
    name: "local_time",
    description: "Read the customer's clock",
    parameters: z.object({}),
    external: "client",
  }),
  defineTool({
    name: "refund",
    description: "Refund an order",
    parameters: z.object({ order: z.string() }),
    approval: true,
    execute: ({ order }) => ({ order, cents: 4500 }),
  }),
];

const STORY = `Once there was a shipwright who wrote down every plank as she laid it. The others laughed at her notebook, \
until the night a storm blew the lamps out and sent everyone home. In the morning nobody could remember which seams were \
caulked and which only looked it. She opened the book, found the last line, and picked up her mallet. Storms came often \
that year, and each time she lost no more than the plank in her hand. Hers was the only ship to sail in spring. The end.`;
/** The story is slow, so that there is time to stop it, reload the page or kill the server. */
const STORY_WORD_MS = Number(process.env.STORY_WORD_MS ?? 200);

async function* slowly(text: string, wordMs = 25) {
  for (const word of text.split(/(?<= )/)) {
    yield word;
    await sleep(wordMs);
  }
}

const say = (text: string) => ({ text: slowly(text) });
const call = (name: string, args = {}) => ({ toolCalls: [{ name, args }] });

function reply({ messages }: ModelRequest, count: number): ScriptedReply {
  const last = messages.at(-1);
  const text = last ? messageText(last) : "";
  if (last?.role === "toolResult") {
    if (last.isError) return say("That did not go through. Is there anything else?");
    if (last.toolName === "ask") return call("refund", { order: text });
    return say(last.toolName === "refund" ? "Your refund is on its way." : `Your clock says ${text}.`);
  }
  const files = Array.isArray(last?.content) ? last.content.filter(({ type }) => type !== "text") : [];
  if (files.length > 0) return say(`Thank you. I have put ${files.length === 1 ? "it" : "them"} on file.`);
  if (/refund/i.test(text)) return call("ask", { question: "Which order?", choices: ["Teapot", "Lamp"] });
  if (/time/i.test(text)) return call("local_time");
  if (/story/i.test(text)) return { text: slowly(STORY, STORY_WORD_MS) };
  return say(`${count % 2 ? "I heard" : "You said"} “${text}”. Ask me for a refund, the time or a story.`);
}

export const agent = { tools, models: scriptedModels(reply, { model: { takesFiles: true } }) };
