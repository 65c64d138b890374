// A chat's script. A question gets a tool call, and its result an answer. Each bears the question's number.
import { setImmediate, setTimeout } from "node:timers/promises";
import { z } from "zod";
import { DELTA, KILOBYTE, response, TOOL } from "../script.mjs";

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

/** The machine's monotonic clock, which all its processes share. */
export const machineMs = () => Number(process.hrtime.bigint()) / 1e6;

export const STAMP_LENGTH = 16;

/** A model whose deltas come `plan.gapMs` apart, and each say when. */
export async function respondWithStamps({ deltas, gapMs }, _last, emit) {
  let text = "";
  for (let sent = 0; sent < deltas; sent++) {
    await setTimeout(gapMs);
    const stamp = machineMs().toFixed(2).padStart(STAMP_LENGTH, "0");
    text += stamp;
    emit(stamp);
  }
  return { calls: [], text };
}

export const asked = (text) => ({ role: "user", content: [{ type: "text", text }], timestamp: 0 });

export const resultOf = ({ id, name }, text) => ({
  ...asked(text),
  role: "toolResult",
  toolCallId: id,
  toolName: name,
  isError: false,
});

/** The messages, in pi-ai's shape, of a conversation that has had this many questions. */
export function transcript(plan, questions) {
  return Array.from({ length: questions }, (_, number) => [
    asked(question(number)),
    ...(plan.oneTurn ? [] : [response([callOf(number)], "toolUse"), resultOf(callOf(number), KILOBYTE)]),
    response([{ type: "text", text: answer(number) }], "stop"),
  ]).flat();
}
