import type { ComponentType } from "preact";
import { QuotasPage } from "./limits/quotas-page.tsx";
import { SchedulesPage } from "./limits/schedules-page.tsx";
import { WaitingPage } from "./questions/page.tsx";
import type { PageProps } from "./route.ts";
import { RunsPage } from "./runs/page.tsx";
import { SpendPage } from "./spend/page.tsx";

interface PageEntry {
  readonly view: string;
  readonly title: string;
  readonly Page: ComponentType<PageProps>;
}

/** The pages that look across sessions, in the order of the navigation. */
export const PAGES: readonly PageEntry[] = [
  { view: "waiting", title: "Waiting", Page: WaitingPage },
  { view: "runs", title: "Runs", Page: RunsPage },
  { view: "spend", title: "Spend", Page: SpendPage },
  { view: "quotas", title: "Quotas", Page: QuotasPage },
  { view: "schedules", title: "Schedules and timers", Page: SchedulesPage },
];
