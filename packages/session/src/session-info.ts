/** The statuses that a listed session can have. */
export const SESSION_STATUSES = ["idle", "resumable", "waiting", "aborting", "set_aside"] as const;

/** How a session stands in the store, which cannot tell one that is being driven from one that is `resumable`. */
export type SessionStatus = (typeof SESSION_STATUSES)[number];

/** Where a session stands. */
export interface SessionStanding {
  /** Whether it has unfinished work. An `idle` one may: a timer, a queued message or an undelivered result. */
  readonly pending: boolean;
  /** That of the lane that most needs a person. */
  readonly status: SessionStatus;
  /** Whether the newest run on `main` has failed. */
  readonly lastRunFailed: boolean;
}

/** What is known of a session without opening it. */
export interface SessionInfo extends SessionStanding {
  readonly id: string;
  /** Unix milliseconds. */
  readonly createdAt: number;
  /** When it was made or last committed to, in Unix milliseconds. Opening or migrating it does not count. */
  readonly activeAt: number;
}

/** Selects sessions. */
export interface SessionQuery {
  /** Only the sessions with (or, if false, without) unfinished work. */
  readonly pending?: boolean;
  /** Only the ids that start with this. */
  readonly prefix?: string;
  readonly status?: SessionStatus | readonly SessionStatus[];
  readonly lastRunFailed?: boolean;
  /** Only those that were last active at this time or later: a Date, or Unix milliseconds. */
  readonly activeSince?: Date | number;
  /** Only those that were last active before this time. */
  readonly activeBefore?: Date | number;
  /** Defaults to `id`, which is as `compareKeys` has it. The others go by `activeAt`, and then by id. */
  readonly order?: "id" | "newest" | "oldest";
  readonly limit?: number;
  /** The previous page's last session. In the order of ids, its id will do. */
  readonly cursor?: string | Pick<SessionInfo, "id" | "activeAt">;
}

/** A `SessionQuery` as a backend gets it. */
export interface ListQuery extends Omit<SessionQuery, "status" | "activeSince" | "activeBefore" | "cursor"> {
  readonly status?: readonly SessionStatus[];
  /** Whole Unix milliseconds. */
  readonly activeSince?: number;
  readonly activeBefore?: number;
  /** In the order of ids: the id of the previous page's last session. */
  readonly cursor?: string;
  /** In the other orders: that session. */
  readonly after?: Pick<SessionInfo, "id" | "activeAt">;
}

/** What every backend can list. One that keeps no more than this goes by `pending`, `prefix`, `cursor` and `limit` alone. */
export type BareSessionInfo = Pick<SessionInfo, "id" | "createdAt" | "pending">;
