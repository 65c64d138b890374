import type { CommandOptions } from "@keelson/core";
import type { Context } from "@keelson/session";
import type { LiveLane } from "../commit/live-lane.ts";

/** A signal that was durably taken. */
export interface SignalReceipt {
  readonly id: string;
  /** This id was signalled before, so nothing was written. */
  readonly duplicate: boolean;
}

export function signal(
  _lane: LiveLane,
  _name: string,
  _value: unknown,
  _options: CommandOptions<"signal">,
  _context: Context,
): Promise<SignalReceipt> {
  throw new Error("not built");
}
