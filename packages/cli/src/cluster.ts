import type { ClusterOptions } from "@keelson/cluster";
import type { Host } from "keelson";
import { loadOptional } from "./optional.ts";

/** Loads the optional package. */
export function loadCluster() {
  return loadOptional("@keelson/cluster", "Running sessions on PostgreSQL", () => import("@keelson/cluster"));
}

/** Joins the cluster on a PostgreSQL store. The host has a repo of its own, which it closes. */
export async function openCluster(url: string, options: Omit<ClusterOptions, "url">): Promise<Host> {
  return (await loadCluster()).createCluster({ ...options, url });
}
