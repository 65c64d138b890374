import type { ClusterOptions } from "@keelson/cluster";
import type { Host } from "keelson";
import { loadOptional } from "./optional.ts";

/** Joins the cluster on a PostgreSQL store. The host has a repo of its own, which it closes. */
export async function openCluster(url: string, options: Omit<ClusterOptions, "url">): Promise<Host> {
  const load = () => import("@keelson/cluster");
  const { createCluster } = await loadOptional("@keelson/cluster", "Running sessions on PostgreSQL", load);
  return createCluster({ ...options, url });
}
