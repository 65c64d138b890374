import type { Context as HonoContext } from "hono";
import {
  type Command,
  type Context,
  type FileContent,
  type ImageContent,
  InvalidInput,
  withAbortSignal,
} from "keelson";
import { checkCommand, checkOptions, isContent, toToolOutcome } from "keelson/hosting";
import { z } from "zod";
import { type UserContent, withUserMessage } from "./protocol.ts";
import { extractTrace } from "./trace.ts";

const utf8 = new TextDecoder("utf-8", { fatal: true });

/** A fresh context for one request: its own signal, and its caller's trace. */
export function contextOf({ signal, headers }: Request): Context {
  return withAbortSignal(signal, extractTrace(Object.fromEntries(headers)));
}

const IMAGE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const FILE_TYPE = /^(?!image\/)[\w.+-]{1,127}\/[\w.+-]{1,127}(?:; ?[\w.+-]{1,64}=[\w.+",-]{1,64}){0,4}$/i;
const BASE64 = z.base64().min(1);

/** Whether a block is base64, and an image of a type that every provider takes or a file that is no image. */
export function isPortable({ type, mimeType, data }: ImageContent | FileContent): boolean {
  const isKnown = type === "image" ? IMAGE_TYPES.includes(mimeType) : FILE_TYPE.test(mimeType);
  return isKnown && BASE64.safeParse(data).success;
}

const CONTENT = z.custom<UserContent>(
  (content) =>
    typeof content === "string" ||
    (isContent(content) && content.every((block) => block.type === "text" || isPortable(block))),
  "expected text, or an array of text blocks and base64 PNG, JPEG, GIF or WebP images, or base64 files",
);

/** A time in a body or a query, as milliseconds. JSON has no `Date`, and turns one into an ISO time. */
export const instant = z.union(
  [
    z.number(),
    z.string().regex(/^\d+$/).transform(Number),
    z.iso.datetime({ offset: true }).transform(Date.parse),
  ],
  "expected milliseconds since 1970, or an ISO time with its zone, such as 2030-01-31T09:00:00Z",
);

/** What HTTP asks of a command, beyond what `checkCommand` does. */
const COMMAND = z.looseObject({
  kind: z.never("the path names the command").optional(),
  message: CONTENT.optional(),
  actor: z.never("only the server's authorize says who is acting").optional(),
  metadata: z.never("only the server's authorize sets it").optional(),
  notBefore: instant.optional(),
});

/** The command that a request posts. The request's body stays unread, for an `authorize` that looks at it. */
export async function readCommand(http: HonoContext, kind: Command["kind"]): Promise<Command> {
  const fields = await readBody(http, COMMAND, http.req.raw.clone());
  checkBlockFields(fields.message ?? []);
  return checkResult(checkCommand(withUserMessage({ ...fields, kind }), Date.now()));
}

/** A command, unless it carries a result whose blocks HTTP does not take. @throws InvalidInput */
export function checkResult(command: Command): Command {
  if (command.kind === "resolve")
    checkBlockFields(check(CONTENT, toToolOutcome(command.result).content, "result"));
  return command;
}

function checkBlockFields(content: UserContent): void {
  for (const block of typeof content === "string" ? [] : content) {
    if (block.type === "text") checkOptions(block, "a text block", ["type", "text", "textSignature"]);
    else if (block.type === "file") checkOptions(block, "a file", ["type", "data", "mimeType", "filename"]);
    else checkOptions(block, "an image", ["type", "data", "mimeType"]);
  }
}

/** A query parameter that counts items. */
export const count = (max: number) => z.coerce.number().int().min(1).max(max);

const NO_QUERY = z.strictObject({});

/** The request's query, checked. A route that takes none passes an empty shape, so that none is ignored. */
export function readQuery<Shape extends z.ZodRawShape>(http: HonoContext, shape: Shape) {
  // A field that is given twice stays a list, which no shape takes.
  const fields = Object.entries(http.req.queries()).map(([name, all]) => [
    name,
    all.length > 1 ? all : all[0],
  ]);
  const schema = Object.keys(shape).length > 0 ? z.strictObject(shape) : (NO_QUERY as z.ZodObject<Shape>);
  // A schema that is made for one request is not worth compiling.
  return check(schema, Object.fromEntries(fields), "query", { jitless: true });
}

/** The JSON body of a request that takes no query, checked. No body is an empty object. */
export async function readBody<Schema extends z.ZodType>(
  http: HonoContext,
  schema: Schema,
  request = http.req.raw,
) {
  readQuery(http, {});
  const bytes = await request.arrayBuffer();
  let body: unknown;
  try {
    body = JSON.parse(utf8.decode(bytes) || "{}");
  } catch (cause) {
    throw new InvalidInput("The body is not JSON. Send a JSON object, in UTF-8.", { cause });
  }
  return check(schema, body, "body");
}

function check<Schema extends z.ZodType>(
  schema: Schema,
  value: unknown,
  what: string,
  options?: { readonly jitless: boolean },
): z.output<Schema> {
  const result = schema.safeParse(value, options);
  if (result.success) return result.data;
  const problems = result.error.issues
    .slice(0, 3)
    .map(({ path, message }) => (path.length > 0 ? `${path.join(".")}: ${message}` : message));
  throw new InvalidInput(`The ${what} is not valid (${problems.join("; ")}). Correct it and try again.`);
}
