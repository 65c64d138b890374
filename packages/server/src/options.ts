import type { Attribution, Command, Host, Repo } from "keelson";
import type { AskedCall } from "keelson/read";

/** What a request wants to do. */
export type Access =
  | {
      /** `info` reveals only whether the server is read-only, and the caller's own `by`. */
      readonly action: "info" | "list" | "waits" | "runs" | "spend" | "retry" | "quotas" | "upcoming";
      readonly sessionId?: never;
      /** The request asks only about the sessions whose id starts with this. */
      readonly prefix?: string;
      /** For `runs`, `spend` and `retry`: the request asks only about this actor. */
      readonly actor?: string;
      readonly claimedBy?: never;
      readonly call?: never;
      readonly command?: never;
      readonly preview?: never;
    }
  | {
      readonly action: "read" | Command["kind"];
      readonly sessionId: string;
      readonly prefix?: never;
      readonly actor?: never;
      /** Who the request says is deciding. Nothing has checked it. */
      readonly claimedBy?: string;
      /** For `approve`, `deny` and `resolve`: the call that is being answered. Absent if the store has no such call. */
      readonly call?: AskedCall;
      /** For any change: the command, checked. Absent if the request's is not valid, which is then refused. */
      readonly command?: Command;
      /** Nobody has given this command. A chat asks beforehand, to tell its page whether the caller could answer a call. */
      readonly preview?: true;
    };

/** A yes that says more about the caller. Its `actor` and `metadata` go with the caller's messages and schedules. */
export interface Grant extends Attribution {
  /** Names the caller in the record of a decision or a result. Defaults to `actor`. */
  readonly by?: string | undefined;
  /**
   * Confines the caller to the sessions whose id starts with this: others are refused, and left out of every list and
   * sum. Each action across sessions but `list` needs one, so that it never shows all tenants by accident. `""` is all sessions.
   */
  readonly prefix?: string;
  /** The caller may approve, deny or resolve this call. */
  readonly mayDecide?: boolean;
  /** The caller is an operator, who may read all of a session, signal, schedule, compact, regenerate and more. */
  readonly mayOperate?: boolean;
}

/** `true` lets the caller talk to an agent and no more. So does a grant, apart from the rights that it names. */
export type Verdict = boolean | Grant;

/** Decides on each request before it changes or shows anything. A refusal is a 403; throw `Unauthorized` for a 401. */
export type Authorize = (request: Request, access: Access) => Verdict | Promise<Verdict>;

/** What is served: a host, or just a store, which can then be read and watched but not changed. */
export type Served =
  { readonly host: Host; readonly repo?: never } | { readonly repo: Repo; readonly host?: never };

/** The options that `createHandler` and `serve` share. */
export interface HttpOptions {
  /** Other origins whose pages may call the API, such as `http://localhost:5173`. */
  readonly allowedOrigins?: readonly string[];
  /** Defaults to 8 MiB. */
  readonly maxBodyBytes?: number;
  /** Hears the cause of what callers see only as a 500, or in a chat as a code. Defaults to `console.error`. */
  readonly onError?: (error: unknown) => void;
}

/** The options of `createHandler`. */
export type HandlerOptions = Served &
  HttpOptions & {
    readonly authorize: Authorize;
    /** Where the routes start. Defaults to `/api`. */
    readonly basePath?: string;
    /** Tools that change nothing, so that a chat's user may edit or regenerate a turn in which they ran. */
    readonly chatReadOnlyTools?: readonly string[];
  };
