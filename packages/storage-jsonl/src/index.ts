export { type JsonlOptions, jsonlRepo, jsonlStore, StoreNotFound } from "./jsonl-store.ts";
