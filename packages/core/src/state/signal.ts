import type { JsonValue } from "@keelson/session";

/** A signal that no wait has taken. Its value is stored apart, so that all of these can be read at once. */
export interface KeptSignal {
  readonly name: string;
  /** Orders it among the session's signals and waits. */
  readonly seq: number;
  /** When it was stored. */
  readonly at: number;
  readonly bytes: number;
}

/** The rest of a kept signal. */
export interface SignalBody {
  readonly id: string;
  readonly value: JsonValue;
  /** It has failed a wait's schema, and that has been told. */
  readonly reported?: true;
}

/** What a session's kept signals add up to, so that one more can be bounded without reading them. */
export interface SignalTally {
  readonly count: number;
  readonly bytes: number;
  /** None that could expire is older than this. */
  readonly since: number;
}

/** A sleep or a wait for a signal that its tool awaits. */
export interface NamedWait {
  readonly kind: "sleep" | "signal";
  readonly name: string;
  /** Orders it among the session's signals and waits, and tells it from the others of its name. */
  readonly seq: number;
  readonly until?: number | undefined;
  /** The signal that is held for it, until its tool takes or declines that. */
  readonly offer?: KeptSignal | undefined;
  /** The `seq` of the last signal that it declined. */
  readonly declined?: number;
}
