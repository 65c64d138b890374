export { attempt, emptyMessage, failed, redactCall, type Source } from "./attempt.ts";
export { CREDENTIAL_HEADER, unobserved } from "./exchange.ts";
export type { Reading } from "./reading.ts";
