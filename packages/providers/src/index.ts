export { attempt, emptyMessage, failed, redactCall, type Source } from "./attempt.ts";
export { noteChunk } from "./events.ts";
export { CREDENTIAL_HEADER, unobserved, watchFetch } from "./exchange.ts";
export type { Reading } from "./reading.ts";
export type { Seen } from "./seen.ts";
