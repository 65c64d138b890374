export { type JsonlOptions, jsonlRepo, jsonlStore } from "./jsonl-store.ts";
