// A chat's script. A question gets a tool call, and its result an answer. Each bears the question's number.
import { setImmediate } from "node:timers/promises";
import { z } from "zod";
import { DELTA, filler, KILOBYTE, response, TOOL } from "../script.mjs";

/** The tool, without its `execute`. */
export const CHAT_TOOL = { ...TOOL, parameters: z.object({ turn: z.number() }) };

export const systemPrompt = (conversation) => `You help the customer of ${conversation}.`;

/** What stands guard before the tool. */
export const mayRun = (name, { turn }) => name === TOOL.name && turn >= 0;

export const question = (number) => `Question ${number}`;

const deltasOf = (number) => [`${number}: `, ...Array(39).fill(DELTA)];

export const answer = (number) => deltasOf(number).join("");

const callOf = (turn) => ({ type: "toolCall", id: `call_${turn}`, name: TOOL.name, arguments: { turn } });

/** The model. It streams to `emit`, and gives `{ calls, text }`. With `plan.oneTurn` it calls no tool. */
export async function respond(plan, { text, toolCallId }, emit) {
  const number = Number(/\d+$/.exec(toolCallId ?? text)[0]);
  await setImmediate();
  if (!toolCallId && !plan.oneTurn) return { calls: [callOf(number)], text: "" };
  for (const delta of deltasOf(number)) {
    emit(delta);
    await setImmediate();
  }
  return { calls: [], text: answer(number) };
}

/** The messages, in pi-ai's shape, of a conversation that has had this many questions. */
export function transcript(plan, questions) {
  const texts = (text) => [{ type: "text", text }];
  return Array.from({ length: questions }, (_, number) => {
    const call = callOf(number);
    const result = { role: "toolResult", toolCallId: call.id, toolName: call.name, isError: false };
    return [
      { ...filler(), content: texts(question(number)) },
      ...(plan.oneTurn
        ? []
        : [response([call], "toolUse"), { ...filler(), ...result, content: texts(KILOBYTE) }]),
      response(texts(answer(number)), "stop"),
    ];
  }).flat();
}
