import type { ComponentType } from "preact";
import type { Route } from "./route.ts";

/** What a page across sessions is given. Its filters are in the route. */
export interface PageProps {
  readonly route: Route;
  readonly writable: boolean;
}

interface PageEntry {
  readonly view: string;
  readonly title: string;
  readonly Page: ComponentType<PageProps>;
}

/** The pages that look across sessions, in the order of the navigation. */
export const PAGES: readonly PageEntry[] = [
  // waiting
  // runs, spend
  // quotas, schedules
];
