// Every text that the application makes carries a mark of its own, such as `in7;`, by which the checks follow it. The
// semicolon tells a whole mark from one that was cut short.
import { type Message, messageText } from "@keelson/session";
import type { World } from "../world/world.ts";

/**
 * | Kind     | Marks                                                            |
 * | -------- | ---------------------------------------------------------------- |
 * | `in`     | An input                                                         |
 * | `say`    | The text of a response                                           |
 * | `call`   | A call in a response                                             |
 * | `task`   | What a call asks of a subagent                                   |
 * | `out`    | What a tool returned, threw or gave as a checkpoint              |
 * | `answer` | The result of an external call                                   |
 * | `secret` | A part of a result that `transform_context` hides                |
 * | `hook`   | What a hook added, or put in something's place                   |
 * | `sum`    | A summary                                                        |
 * | `fail`   | The error of a provider or a hook, which no model is to be shown |
 */
type Kind = "in" | "say" | "call" | "task" | "out" | "answer" | "secret" | "hook" | "sum" | "fail";

const MARK = /(?:in|say|call|task|out|answer|secret|hook|sum|fail)\d+;/g;

export const newMark = (world: World, kind: Kind) => `${kind}${world.serial()};`;

export const marksIn = (text: string): string[] => text.match(MARK) ?? [];

/** The text of an input, and the token that names it. */
export function newInput(world: World) {
  const mark = newMark(world, "in");
  const isWordy = world.chance(0.1 + 0.15 * world.intensity("wordy inputs"));
  return { token: mark.slice(0, -1), text: isWordy ? mark + " wordy".repeat(200) : mark };
}

/** The token of the input that has this text, or an empty one if the text is no input's. */
export const tokenOf = (text: string) => /^in\d+/.exec(text)?.[0] ?? "";

/** All that a model reads in a message: its text, and the arguments of its calls. */
export function wordsOf(message: Message): string {
  if (message.role !== "assistant") return messageText(message);
  const calls = message.content.flatMap((block) => (block.type === "toolCall" ? [block.arguments] : []));
  return messageText(message) + (calls.length > 0 ? JSON.stringify(calls) : "");
}
