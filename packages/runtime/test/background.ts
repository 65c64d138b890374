// What the tests of background subagents share.
import { subagent } from "@keelson/runtime";
import { messageText } from "@keelson/session";
import { lastText, obedient } from "./support.ts";

/** A background subagent that does as its task says: "call a" calls its tool `a`. */
export const helper = (tools = [], more = {}) =>
  subagent({ name: "helper", description: "Helps", systemPrompt: "child", background: true, tools, ...more });

/** A reply that starts a helper for each task. */
export const start = (...tasks) => ({ toolCalls: tasks.map((task) => ({ name: "helper", args: { task } })) });

/** The ids in the receipts that a request shows. */
export const idsIn = ({ messages }) =>
  messages.flatMap((message) => /with the id ([\w-]+)/.exec(messageText(message))?.[1] ?? []);

/** A reply that calls one of the parent's tools on the first helper. */
const onFirst = (name) => (request) => ({ toolCalls: [{ name, args: { id: idsIn(request)[0] } }] });
export const wait = onFirst("wait_for_subagent");
export const stop = onFirst("stop_subagent");

/** What the subagent wrote in a report, or else the whole text. */
export const gist = (text) =>
  /<subagent_report>\n[^\n]*\n\n(.*)\n<\/subagent_report>/s.exec(text)?.[1] ?? text;

/**
 * A script in which the parent gives these replies, and after them repeats what it was last told. It goes by the
 * history, so a crash does not move it.
 */
export const family =
  (replies, child = obedient) =>
  async (request) => {
    if (request.systemPrompt.startsWith("child")) return child(request);
    const reply = replies[request.messages.filter(({ role }) => role === "assistant").length];
    return typeof reply === "function" ? reply(request) : (reply ?? `heard: ${gist(lastText(request))}`);
  };
