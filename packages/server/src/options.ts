import type { Host, Repo } from "keelson";

/** What a request wants to do. */
export type Access =
  | {
      /** `info` reveals only whether the server is read-only. */
      readonly action: "info" | "list";
      readonly sessionId?: never;
      /** For `list`: only ids that start with this are shown. */
      readonly prefix?: string;
      readonly claimedBy?: never;
    }
  | {
      readonly action: "read" | "send" | "abort" | "approve" | "deny";
      readonly sessionId: string;
      readonly prefix?: never;
      /** Who the request says is deciding. Nothing has checked it. */
      readonly claimedBy?: string;
    };

/** `true` allows a request, and so does `{ by }`, which names the caller in a decision's record. */
export type Verdict = boolean | { readonly by: string | undefined };

/** Decides on each request before any session is touched. A refusal is a 403; throw `Unauthorized` for a 401. */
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
  /** Hears of the errors that callers see only as a 500. Defaults to `console.error`. */
  readonly onError?: (error: unknown) => void;
}

/** The options of `createHandler`. */
export type HandlerOptions = Served &
  HttpOptions & {
    readonly authorize: Authorize;
    /** Where the routes start. Defaults to `/api`. */
    readonly basePath?: string;
  };
