export { ReplyLost } from "./caller.ts";
export { createCluster } from "./cluster.ts";
export type { ClusterOptions } from "./options.ts";
