import { useEffect, useState } from "preact/hooks";

/** What the page shows. It lives in the fragment, so that every view has a link. */
export interface Route {
  readonly session?: string;
  readonly lane?: string;
  /** `timeline` or `branches`. Without it, the transcript. */
  readonly view?: string;
  readonly run?: string;
  /** Shows the branch that ends at this entry, in place of the live lane. */
  readonly tip?: string;
  /** The invocation id of a tool call, which the transcript scrolls to and marks. */
  readonly call?: string;
  /** The session is yet to be made, by its first message. */
  readonly new?: string;
  /** The filters of a page across sessions. */
  readonly [filter: string]: string | undefined;
}

/** What a page across sessions is given. Its filters are in the route. */
export interface PageProps {
  readonly route: Route;
  readonly writable: boolean;
}

/** The link to a route. */
export function href(route: Route): string {
  return `#${new URLSearchParams(Object.entries(route).filter((pair): pair is [string, string] => pair[1] !== undefined))}`;
}

const current = (): Route => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** The route in the address bar. */
export function useRoute(): Route {
  const [route, setRoute] = useState(current);
  useEffect(() => {
    const update = () => setRoute(current());
    addEventListener("hashchange", update);
    update();
    return () => removeEventListener("hashchange", update);
  }, []);
  return route;
}

/** The page that an empty route shows. */
export const HOME_VIEW = "waiting";
