import type { Attribution, Context } from "@keelson/session";
import type { Resources } from "../resources/resources.ts";

/** Names the run that a hook or callback is called for, and says who it acts for. */
export interface RunRef extends Attribution {
  readonly lane: string;
  readonly runId: string;
}

/** Text, or a function that is asked before each request. The same text every time keeps prompt caches warm. */
export type SystemPrompt =
  string | ((run: RunRef & { readonly resources: Resources }, context: Context) => string | Promise<string>);
