import type { JsonObject } from "./json.ts";

/** Who a message, and the run that answers it, is from. It is stored, and never sent to a model. */
export interface Attribution {
  readonly actor?: string;
  readonly metadata?: JsonObject;
}
