import { basename, delimiter, dirname, relative } from "node:path";
import type { Attribution } from "keelson";
import { quote } from "shlex";
import type { AgentFlags } from "./options.ts";
import { DEFAULT_STORE } from "./store.ts";
import { hidePassword } from "./text.ts";

/** A session, and the store that it is in. */
export interface SessionRef {
  readonly store: string;
  readonly session: string;
}

// A key can be anywhere in a command line or a URL, so only a URL with no room for one is printed.
const PLAIN_URL = /^https?:\/\/[\w.:[\]-]+(?:\/(?:api|mcp|v\d+))*\/?$/;

/** A command on a session, to paste into the shell that this one ran in. */
export function commandLine(words: readonly string[], flags: SessionRef, more: string[][] = []): string {
  const { store, session } = flags;
  const implied = store === (process.env.KEELSON_STORE ?? DEFAULT_STORE);
  const where = ["--session", session, ...(implied ? [] : ["--store", hidePassword(store)])];
  const options = [...where, ...more.flat()];
  // A name that starts with a dash would be read as an option.
  const hasDash = words.some((word) => word.startsWith("-"));
  const line = hasDash ? [...words.slice(0, 1), ...options, "--", ...words.slice(1)] : [...words, ...options];
  return [...program(), ...line].map(quoteWord).join(" ");
}

/**
 * A user or a model can choose a name. With a line break in it, a part could pass for a command of its own, and a
 * control would not be pasted as it was stored. So those are written as the bytes of `$'…'`.
 */
function quoteWord(word: string): string {
  if (!/[\p{Cc}\p{Cf}\u2028\u2029]/u.test(word)) return quote(word);
  const octal = (byte: number) => `\\${byte.toString(8).padStart(3, "0")}`;
  return `$'${word.replace(/[^\w./-]+/g, (text) => [...Buffer.from(text)].map(octal).join(""))}'`;
}

/**
 * The sentence that says how to go on with a session. A flag that may hold a key is named, and not printed.
 * @param unknown More flags to name, whose values this command does not have.
 */
export function goOnAdvice(
  verb: "resume" | "chat",
  flags: SessionRef & AgentFlags & Attribution,
  unknown: readonly string[] = [],
): string {
  const { agent, model, fallback = [], baseUrl, mcp = [] } = flags;
  const shown = [agent ? ["--agent", agent] : [], model ? ["--model", model] : []];
  shown.push(...fallback.map((name) => ["--fallback", name]));
  const named = [...unknown];
  // A run keeps these, but a chat's next message would be nobody's.
  if (verb === "chat" && flags.actor !== undefined) shown.push(["--actor", flags.actor]);
  if (verb === "chat" && flags.metadata) named.push("--metadata");
  for (const [flag, values] of Object.entries({ "--base-url": baseUrl ? [baseUrl] : [], "--mcp": mcp })) {
    if (values.every((value) => PLAIN_URL.test(value))) shown.push(...values.map((value) => [flag, value]));
    else named.push(flag);
  }
  const add = named.length > 0 ? `, add the run's ${named.join(" and ")} to` : "";
  return `To go on${add}: ${commandLine([verb], flags, shown)}`;
}

function program(): string[] {
  const path = process.argv[1] ?? "keelson";
  // npm and npx add to the PATH of their children only.
  const onPath = !process.env.npm_execpath && process.env.PATH?.split(delimiter).includes(dirname(path));
  if (onPath) return [basename(path)];
  const nearby = relative(".", path);
  const shown = nearby.startsWith("..") ? path : `./${nearby}`;
  return path.endsWith(".js") ? ["node", shown] : [shown];
}

/** How to release a session that is set aside. */
export function releaseAdvice({ store, session }: SessionRef): string {
  const [goOn, drop] = ["continue", "abort"].map((verb) => commandLine([verb], { store, session }));
  return `Once the cause is mended: ${goOn} ; to drop its run: ${drop}`;
}
