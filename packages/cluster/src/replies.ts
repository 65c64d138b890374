import { DELETED_REPLY } from "@keelson/storage-postgres";
import * as keelson from "keelson";
import { err, errorMessage, type Result, SessionNotFound } from "keelson";
import { isRefusal } from "keelson/hosting";

/** A command's outcome, as text for the node that waits for it. */
export function encodeReply(result: Result<unknown, Error>): string {
  if (result.ok) return JSON.stringify(result);
  const { name, message } = result.error;
  return JSON.stringify(err({ ...result.error, name, message }));
}

/** What was thrown in place of a reply. The fields of an application's own error may be secret, or not JSON. */
export function encodeFailure(error: unknown): string {
  if (isRefusal(error)) return encodeReply(err(error));
  return JSON.stringify({
    thrown: { name: error instanceof Error ? error.name : "Error", message: errorMessage(error) },
  });
}

/** The result that the holder got, with its error as an instance of the same class. It throws what the holder threw. */
export function decodeReply<T extends Result<unknown, Error>>(text: string, sessionId: string): T {
  if (text === DELETED_REPLY) return err(new SessionNotFound(sessionId, "deleted")) as T;
  const reply = JSON.parse(text);
  if (reply.ok) return reply;
  const { message, ...fields } = reply.error ?? reply.thrown;
  const error = Object.assign(new Error(message), fields);
  if (reply.thrown) throw error;
  // Every refusal is exported under its name, so a new one needs no entry here.
  const [, type] = Object.entries(keelson).find(([name]) => name === fields.name) ?? [];
  return err(typeof type === "function" ? Object.setPrototypeOf(error, type.prototype) : error) as T;
}
