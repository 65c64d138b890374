// What a node of the upgrade test uses. It is imported as it is for this checkout, and bundled from the sources of a release.
export { createCluster } from "@keelson/cluster";
export { postgresRepo } from "@keelson/storage-postgres";
export * from "keelson";
export { scriptedModels } from "keelson/testing";
