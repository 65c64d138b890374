import { useEffect } from "preact/hooks";
import { dotted, pretty } from "./format.ts";
import { PAGES } from "./pages.tsx";
import { Empty } from "./parts.tsx";
import { HOME_VIEW, href, type PageProps } from "./route.ts";

/** The page across sessions that a route names, under its title. */
export function PageView({ route, writable }: PageProps) {
  const { view = HOME_VIEW } = route;
  const page = PAGES.find((each) => each.view === view);
  const title = page?.title ?? "Not found";
  useEffect(() => {
    document.title = dotted(title, "Keelson");
  }, [title]);
  return (
    <main>
      <header class="page-header title">
        <a class="back" href={href({})} aria-label="All pages and sessions">
          ←
        </a>
        <h1>{title}</h1>
      </header>
      {page ? (
        <div key={view} class="scroller page">
          <page.Page route={route} writable={writable} />
        </div>
      ) : (
        <Empty title={`There is no page named ${pretty(view)}`}>
          The pages are {PAGES.map((each) => each.view).join(", ")}.
        </Empty>
      )}
    </main>
  );
}
