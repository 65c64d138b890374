// For Keelson's simulator, which runs the logic of ownership over a database of its own. It may change in any release.
export type { DeletionKind, DeletionOutcome } from "./deletion.ts";
export type { LeaseClock } from "./lease.ts";
export { Owner, Proof } from "./owner.ts";
export {
  type Claim,
  type ClaimMode,
  type ClaimOutcome,
  type OwnerRows,
  type Progress,
  postgresOwnerRows,
} from "./owner-rows.ts";
export { SessionWriter } from "./writer.ts";
