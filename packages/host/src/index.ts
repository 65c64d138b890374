export * from "./errors.ts";
export type * from "./host.ts";
