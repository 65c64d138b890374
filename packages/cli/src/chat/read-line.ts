import type { Command, Question } from "keelson";
import { userName } from "../commands/answer.ts";
import { CommandError } from "../errors.ts";
import { parseArguments, parseJson } from "../input.ts";

const SAY = /^\/say(?:\s+(.*))?$/s;
const SIGNAL = /^\/signal(?:\s+("(?:[^"\\]|\\.)*"|\S+)\s*(.*))?$/s;
const YES = /^y(?:es)?$/i;
const NO = /^no?(?:[\s,:]+(.*))?$/is;
const EDIT = /^e(?:dit)?\s*([{[].*)$/is;

/**
 * The command that a line of a chat stands for.
 * @param asked The call that the person has been asked about, if there is one.
 * @throws CommandError if the line is a command that cannot be read.
 */
export function commandFor(text: string, asked: Question | undefined): Command {
  const line = text.trim();
  const say = SAY.exec(line);
  if (say && !say[1]) throw new CommandError("Give the message, as in: /say Never mind.");
  const answer = say ? undefined : (signalIn(line) ?? (asked && answerIn(line, asked)));
  return answer ?? { kind: "send", message: say?.[1] ?? text, whenBusy: "steer" };
}

function signalIn(line: string): Command | undefined {
  const match = SIGNAL.exec(line);
  if (!match) return undefined;
  const [, name, json] = match;
  if (!name) throw new CommandError('Name the signal, as in: /signal paid/7 {"cents":500}');
  return {
    kind: "signal",
    name: name.startsWith('"') ? (parseJson(name, "The signal's name") as string) : name,
    value: json ? parseJson(json, "The signal's value") : undefined,
  };
}

function answerIn(line: string, { kind, invocationId }: Question): Command | undefined {
  const call = { invocationId, by: userName() };
  if (kind === "external") return { kind: "resolve", ...call, result: line };
  if (YES.test(line)) return { kind: "approve", ...call };
  const edit = EDIT.exec(line)?.[1];
  if (edit) return { kind: "approve", ...call, args: parseArguments(edit) };
  const no = NO.exec(line);
  return no ? { kind: "deny", ...call, reason: no[1] || undefined } : undefined;
}
