import type { Context as HonoContext } from "hono";
import { type Context, InvalidInput, withAbortSignal } from "keelson";
import { z } from "zod";
import { extractTrace } from "./trace.ts";

const utf8 = new TextDecoder("utf-8", { fatal: true });

/** A fresh context for one request: its own signal, and its caller's trace. */
export function contextOf({ signal, headers }: Request): Context {
  return withAbortSignal(signal, extractTrace(Object.fromEntries(headers)));
}

/** An image that every provider takes. One that was refused would stay in the history, and fail each later request. */
export const IMAGE = z.strictObject({
  type: z.literal("image"),
  data: z.base64().min(1),
  mimeType: z.enum(["image/png", "image/jpeg", "image/gif", "image/webp"]),
});

/** A query parameter that counts items. */
export const count = (max: number) => z.coerce.number().int().min(1).max(max);

/** The request's query, checked. A route that takes none passes an empty shape, so that none is ignored. */
export function readQuery<Shape extends z.ZodRawShape>(http: HonoContext, shape: Shape) {
  // A field that is given twice stays a list, which no shape takes.
  const fields = Object.entries(http.req.queries()).map(([name, all]) => [
    name,
    all.length > 1 ? all : all[0],
  ]);
  return check(z.strictObject(shape), Object.fromEntries(fields), "query");
}

/** The JSON body of a request that takes no query, checked. No body is an empty object. */
export async function readBody<Schema extends z.ZodType>(http: HonoContext, schema: Schema) {
  readQuery(http, {});
  const bytes = await http.req.arrayBuffer();
  let body: unknown;
  try {
    body = JSON.parse(utf8.decode(bytes) || "{}");
  } catch (cause) {
    throw new InvalidInput("The body is not JSON. Send a JSON object, in UTF-8.", { cause });
  }
  return check(schema, body, "body");
}

function check<Schema extends z.ZodType>(schema: Schema, value: unknown, what: string): z.output<Schema> {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const problems = result.error.issues
    .slice(0, 3)
    .map(({ path, message }) => (path.length > 0 ? `${path.join(".")}: ${message}` : message));
  throw new InvalidInput(`The ${what} is not valid (${problems.join("; ")}). Correct it and try again.`);
}
