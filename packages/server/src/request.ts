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
export const IMAGE = z.object({
  type: z.literal("image"),
  data: z.base64().min(1),
  mimeType: z.enum(["image/png", "image/jpeg", "image/gif", "image/webp"]),
});

/** A query parameter that counts items. */
export const count = (max: number) => z.coerce.number().int().min(1).max(max);

/** The request's query, checked. */
export function readQuery<Shape extends z.ZodRawShape>(http: HonoContext, shape: Shape) {
  return check(z.object(shape), http.req.query(), "query");
}

/** The request's JSON body, checked. No body is an empty object. */
export async function readBody<Schema extends z.ZodType>(http: HonoContext, schema: Schema) {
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
