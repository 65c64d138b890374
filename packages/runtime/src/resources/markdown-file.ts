import { err, errorMessage, ok, type Result } from "@keelson/session";

/** A Markdown file, split at the end of its front matter. */
export interface MarkdownFile {
  /** Every scalar is text, so `name: 2024` and `description: no` stay as they were typed. */
  readonly fields: Readonly<Record<string, unknown>>;
  readonly body: string;
}

const OPENING = /^\s*---[ \t]*$/m;
const CLOSING = /^(?:---|\.\.\.)[ \t]*$/m;
const UNQUOTED_FIELD = /^([\w-]+:[ \t]+)([^\s"'|>].*)$/;
const YAML_ADVICE = "Put values that hold punctuation in quotes, and indent with spaces.";

/** @throws Error that says what is wrong with the file, and how to mend it. */
export async function readMarkdownFile(bytes: Uint8Array): Promise<MarkdownFile> {
  const text = (await decode(bytes)).replace(/\r\n?/g, "\n");
  const opening = OPENING.exec(text);
  if (opening?.index !== 0) return { fields: {}, body: trimBody(text) };
  const rest = text.slice(opening[0].length);
  const closing = CLOSING.exec(rest);
  if (!closing) throw new Error("Its front matter never ends. Close it with a line of three dashes.");
  // The blank lines stand for those before the front matter, so that an error names the file's own line.
  const lines = opening[0].replace(/[^\n]/g, "") + rest.slice(0, closing.index);
  // Text pasted from a web page has no-break spaces, which YAML does not take for spaces.
  const yaml = lines.replaceAll("\u00A0", " ");
  return { fields: await parseFields(yaml), body: trimBody(rest.slice(closing.index + closing[0].length)) };
}

/** A field's text, or undefined if it is absent or blank. */
export function textField({ fields }: MarkdownFile, name: string): string | undefined {
  const value = fields[name] ?? "";
  if (typeof value !== "string") throw new Error(`Its ${name} is not text. Put it in quotes.`);
  return value.trim() || undefined;
}

async function decode(bytes: Uint8Array): Promise<string> {
  const { getBOMEncoding } = await import("@exodus/bytes/encoding-lite.js");
  try {
    const text = new TextDecoder(getBOMEncoding(bytes) ?? "utf-8", { fatal: true }).decode(bytes);
    if (!text.includes("\0")) return text;
  } catch {
    // A guess at a code page could put other words in a prompt, and nobody would know.
  }
  throw new Error("It holds NUL or bytes that are not UTF-8. Save it as UTF-8 text.");
}

async function parseFields(yaml: string): Promise<MarkdownFile["fields"]> {
  const { parse } = await import("yaml");
  const read = (source: string): Result<unknown, string> => {
    try {
      return ok(parse(source, { schema: "failsafe", logLevel: "error" }) ?? {});
    } catch (error) {
      return err(errorMessage(error).replace(/:?\n.*/s, ""));
    }
  };
  // Other agents accept `description: Use when: ...` and `argument-hint: [a] [b]`, so shared files hold such lines.
  const quoted = (line: string) =>
    line.replace(UNQUOTED_FIELD, (whole, key: string, value: string) =>
      read(whole).ok ? whole : key + JSON.stringify(value),
    );
  const strict = read(yaml);
  const fields = strict.ok ? strict : read(yaml.split("\n").map(quoted).join("\n"));
  if (!fields.ok) throw new Error(`Its front matter is not YAML (${fields.error}). ${YAML_ADVICE}`);
  if (typeof fields.value !== "object" || Array.isArray(fields.value)) {
    throw new Error("Its front matter has no fields. Write them as `key: value`, one a line.");
  }
  return fields.value as MarkdownFile["fields"];
}

/** Keeps the first line's indentation, which in Markdown makes it code. */
function trimBody(body: string): string {
  return body.trimEnd().replace(/^\s*\n/, "");
}
