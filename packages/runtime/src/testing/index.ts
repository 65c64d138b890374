export * from "./fake-clock.ts";
export * from "./scripted-models.ts";
