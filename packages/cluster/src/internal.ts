// For Keelson's simulator, which runs a node over a database of its own. It may change in any release.
export type * from "./backend.ts";
export { join } from "./join.ts";
export type * from "./mailbox.ts";
export { resolveSettings } from "./options.ts";
export { connect } from "./postgres/connect.ts";
