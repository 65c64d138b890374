// Nothing tells a key from any other argument, so all that a server is given counts as one unless it is plainly
// something else. What stays readable is what an error most often needs: flags, paths and the names of packages.
import { existsSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { unescape as decode } from "node:querystring";
import type { McpTransport, Texts } from "./transport-options.ts";

const SECRET_NAME = /key|token|secret|pass|pwd|auth|credential|cookie|header/i;
const FLAG = /^(?:-[a-zA-Z]|--[a-z]+(?:[A-Z-][a-z]+)*|--)$/;
/** Lower-case words with a slash or a file's extension. No generated key looks like that. */
const PATH_OR_PACKAGE = /^(?=.*(?:\/|\.[a-z]{1,4}$))[a-z@~./_-]+$/;
/** `NAME=value`, `"name": "value"`, `--name value` or `Bearer value`, inside a longer text. */
const NAMED_VALUE =
  /(?:\b([\w-]{1,64})["']?\s*[=:]|(--[\w-]{1,64}|\b(?:bearer|basic))\s)\s*["']?(?=([^\s"',;]+))/gi;
const URL_IN_TEXT = /\b[a-z][a-z\d+.-]{0,32}:\/\/[^\s"']+/gi;
const WORD = /[^\s"'`,;:=(){}[\]]+/g;
/** A shorter value, such as `1` or `mcp`, is a key only if its name says so. */
const MIN_KEY_CHARS = 4;
/** A shorter key is looked for only as a word of its own, so that it takes no bites out of other words. */
const DISTINCT_CHARS = 8;

/** Gives a function that takes out of a text whatever may be a credential in these options, or in headers sent. */
export function redactor(options: McpTransport, headers: readonly Texts[]): (text: string) => string {
  const secrets = "url" in options ? ofEndpoint(options.url, headers) : ofProgram(options);
  const spellings = secrets.flatMap((secret) => [
    secret,
    encodeURIComponent(secret.toWellFormed()),
    JSON.stringify(secret).slice(1, -1),
  ]);
  // Longest first, since one may hold another.
  const patterns = [...new Set(spellings)]
    .filter((secret) => secret.trim() !== "")
    .sort((a, b) => b.length - a.length)
    .map((secret) => (secret.length >= DISTINCT_CHARS ? secret : asWord(secret)));
  return (text) => patterns.reduce<string>((rest, pattern) => rest.replaceAll(pattern, "[redacted]"), text);
}

function asWord(secret: string): RegExp {
  return new RegExp(`(?<![a-zA-Z\\d])${secret.replace(/\W/g, "\\$&")}(?![a-zA-Z\\d])`, "g");
}

function ofEndpoint(url: string | URL, headers: readonly Texts[]): string[] {
  const fields = headers.flatMap((sent) => Object.entries(sent));
  return [...inUrl(String(url)), ...fields.flatMap(([name, value]) => inValue(value, name))];
}

function ofProgram({ args = [], env = {}, cwd = "." }: Extract<McpTransport, { command: string }>): string[] {
  const inArgument = (word: string, at: number): string[] => {
    const before = args[at - 1] ?? "";
    if (FLAG.test(before) && SECRET_NAME.test(before)) return inValue(word, before);
    // Base64 ends in `=` too, and what comes before that is no name.
    const [, name, value] = /^([\w-]+)=([^=].*)$/s.exec(word) ?? [];
    if (name && value) return SECRET_NAME.test(name) || !isPath(value, cwd) ? inValue(value, name) : [];
    if (FLAG.test(word) || isPath(word, cwd)) return [];
    // A value can be attached to a short flag, as in `-pVALUE`.
    return [...inValue(word), ...(/^-[a-z]/i.test(word) ? inValue(word.slice(2)) : [])];
  };
  return [
    ...Object.entries(env).flatMap(([name, value]) => inValue(value, name)),
    ...args.flatMap(inArgument),
  ];
}

/** A path need not exist, since that is often the very error. */
function isPath(word: string, cwd: string): boolean {
  const folder = dirname(word);
  const inKnownFolder = folder !== "." && folder !== "/" && existsSync(resolve(cwd, folder));
  return PATH_OR_PACKAGE.test(word) || inKnownFolder || existsSync(resolve(cwd, word));
}

/** A value, and what a program may print of it alone if it is a header, JSON or a shell's command. */
function inValue(value: string, name = ""): string[] {
  const named = [...value.matchAll(NAMED_VALUE)].flatMap(([, field, flag, secret = ""]) =>
    SECRET_NAME.test(field ?? flag ?? "") || /^b/i.test(flag ?? "") ? secret : [],
  );
  const keyLike = (value.match(WORD) ?? []).filter((word) => /\d|[a-z][A-Z].*[a-z][A-Z]|.{20}/.test(word));
  const urls = (value.match(URL_IN_TEXT) ?? []).flatMap(inUrl);
  return [
    ...(SECRET_NAME.test(name) ? [value] : []),
    ...named,
    ...urls,
    ...[value, ...keyLike].filter(mayBeKey),
  ];
}

function inUrl(text: string): string[] {
  if (!URL.canParse(text)) return [text];
  const { href, username, password, pathname, search, searchParams, hash } = new URL(text);
  const fields = `${search}&${hash}`.split(/[?&#]/).map((pair) => pair.slice(pair.indexOf("=") + 1));
  const parts = [password, ...[username, ...pathname.split("/"), ...fields].filter(mayBeKey)];
  return [
    text,
    href,
    ...parts,
    ...parts.map((part) => decode(part)),
    ...[...searchParams.values()].filter(mayBeKey),
  ];
}

function mayBeKey(value: string): boolean {
  return value.length >= MIN_KEY_CHARS && value !== "true" && value !== "false";
}
