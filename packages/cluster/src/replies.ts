import {
  ApprovalConflict,
  ApprovalNotFound,
  err,
  errorMessage,
  InvalidInput,
  LaneNotFound,
  MissingIdentities,
  NothingToAbort,
  OperationMismatch,
  type Result,
  SendConflict,
  SessionNotFound,
} from "keelson";

/** The errors that a host's calls give as results. Any other is thrown. */
const REFUSALS = [
  ApprovalConflict,
  ApprovalNotFound,
  InvalidInput,
  LaneNotFound,
  MissingIdentities,
  NothingToAbort,
  OperationMismatch,
  SendConflict,
  SessionNotFound,
];

/** A command's outcome, as text for the node that waits for it. */
export function encodeReply(result: Result<unknown, unknown>): string {
  if (result.ok) return JSON.stringify(result);
  const { error } = result;
  const name = error instanceof Error ? error.name : "Error";
  // The fields of an application's own error may be secret, or not JSON.
  const fields = REFUSALS.some((type) => error instanceof type) ? (error as object) : {};
  return JSON.stringify({ ok: false, error: { ...fields, name, message: errorMessage(error) } });
}

/** The result that the owner got, with its error as an instance of the same class. It throws what the owner threw. */
export function decodeReply<T extends Result<unknown, Error>>(text: string): T {
  const reply = JSON.parse(text);
  if (reply.ok) return reply;
  const { message, ...fields } = reply.error;
  const error = Object.assign(new Error(message), fields);
  const type = REFUSALS.find(({ name }) => name === fields.name);
  if (!type) throw error;
  return err(Object.setPrototypeOf(error, type.prototype)) as T;
}
