export * from "./frames.ts";
export * from "./models.ts";
