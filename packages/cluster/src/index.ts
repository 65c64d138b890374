export { ReplyLost } from "./caller.ts";
export { createCluster } from "./cluster.ts";
export { offerCommand } from "./offer.ts";
export type { ClusterOptions } from "./options.ts";
