import { MigrationNeeded } from "keelson";

/** The request carries no credentials that count. `authorize` throws it to answer 401. */
export class Unauthorized extends Error {
  override readonly name = "Unauthorized";
}

/** The caller, or the page that it calls from, may not do this. */
export class Forbidden extends Error {
  override readonly name = "Forbidden";
}

/** There is no such route or run. */
export class NotFound extends Error {
  override readonly name = "NotFound";
}

/** The request's body is over the limit. */
export class BodyTooLarge extends Error {
  override readonly name = "BodyTooLarge";
}

/** A change was asked of a server that only shows its store. */
export class ServerReadOnly extends Error {
  override readonly name = "ServerReadOnly";
  constructor() {
    super("This server has no agent, so it only shows the store. Start it with an agent to change sessions.");
  }
}

/** The server could not take its address. */
export class CannotListen extends Error {
  override readonly name = "CannotListen";
}

const NAMES_BY_STATUS = {
  400: ["InvalidInput"],
  401: ["Unauthorized"],
  403: ["Forbidden", "ActorMismatch", "ServerReadOnly"],
  404: ["NotFound", "SessionNotFound", "LaneNotFound", "EntryNotFound", "ApprovalNotFound", "CallNotFound"],
  409: [
    "ApprovalConflict",
    "LaneBusy",
    "LaneMoved",
    "NotErased",
    "NothingToAbort",
    "NothingToCompact",
    "NothingToRetry",
    "OperationConflict",
    "OperationMismatch",
    "ResolveConflict",
    "SendConflict",
    "SessionInUse",
    "SessionSetAside",
    "SignalConflict",
    "MissingIdentities",
  ],
  413: ["BodyTooLarge"],
};
const STATUS_BY_NAME = new Map(
  Object.entries(NAMES_BY_STATUS).flatMap(([status, names]) => names.map((name) => [name, Number(status)])),
);

/** An error as a caller sees it. */
export interface Refusal {
  readonly status: number;
  readonly name: string;
  readonly message: string;
}

/** Expected refusals are shown as they are. Any other error may name a path or a host, so only `report` sees it. */
export function toRefusal(error: unknown, report: (error: unknown) => void): Refusal {
  const status = error instanceof Error && STATUS_BY_NAME.get(error.name);
  if (status) return { status, name: error.name, message: error.message };
  if (error instanceof Error && error.name === "Closed") {
    // With a cause it is no plain shutdown, and it repeats the text of a fault.
    if (error.cause) report(error);
    return {
      status: 503,
      name: error.name,
      message: "The server has let this session go. Try again in a moment.",
    };
  }
  if (error instanceof MigrationNeeded) {
    // Its own message names the store's path or address.
    const { name, message } = new MigrationNeeded("The store");
    return { status: 409, name, message };
  }
  report(error);
  return { status: 500, name: "ServerError", message: "The server failed. Its log has the cause." };
}

/** The response that tells a caller of a refusal. */
export function refusalResponse({ status, ...error }: Refusal): Response {
  return Response.json(
    { error },
    { status, headers: status === 401 ? { "www-authenticate": "Bearer" } : {} },
  );
}
