import type { CommandOf } from "@keelson/core";
import type { Context } from "@keelson/session";
import type { LiveLane } from "../commit/live-lane.ts";

/** What `schedule` takes. */
export type ScheduleOptions = Omit<CommandOf<"schedule">, "kind" | "name" | "lane">;

/** A schedule that was durably stored. */
export interface ScheduleReceipt {
  readonly name: string;
  /** The time of its next slot. */
  readonly nextAt: number;
}

export function schedule(
  _lane: LiveLane,
  _name: string,
  _options: ScheduleOptions,
  _context: Context,
): Promise<ScheduleReceipt> {
  throw new Error("not built");
}

export function unschedule(
  _lane: LiveLane,
  _name: string,
  _context: Context,
): Promise<{ readonly removed: boolean }> {
  throw new Error("not built");
}
