import type { OperationSnapshot, Wait } from "keelson";

/** What a run waits for, if it can do nothing else. */
export function standstillOf({ status, waits = [] }: OperationSnapshot): readonly Wait[] | undefined {
  return status === "waiting" ? waits.filter(({ kind }) => kind !== "child") : undefined;
}
