import { MAIN_LANE } from "keelson/core";
import type { ComponentChildren } from "preact";
import { useEffect, useErrorBoundary, useState } from "preact/hooks";
import { client, lockedOut } from "./api.ts";
import { useLoaded } from "./hooks.ts";
import { PageView } from "./page-view.tsx";
import { Empty } from "./parts.tsx";
import { CallerName } from "./questions/decider.tsx";
import { href, type Route, useRoute } from "./route.ts";
import { SessionView } from "./session.tsx";
import { Sidebar } from "./sidebar.tsx";
import { SignIn } from "./sign-in.tsx";

/** The whole page. */
export function App() {
  const route = useRoute();
  const [refusal, setRefusal] = useState<Error>();
  // Counts the changes seen in the open session, so that the list does not lag behind it.
  const [changes, setChanges] = useState(0);
  useEffect(() => void lockedOut.then(setRefusal), []);
  const { value: info, error } = useLoaded((context) => client.info(context), [], refusal ? undefined : 5000);
  if (refusal) return <SignIn refusal={refusal.message} />;
  // Until the server has said whether it takes changes, any view would have to guess.
  if (!info) return error ? <Empty title="This cannot be shown">{error}</Empty> : null;

  const { session, lane = MAIN_LANE, view } = route;
  const writable = !info.readOnly;
  return (
    <div class={session === undefined && view === undefined ? "app at-home" : "app"}>
      <button type="button" class="skip" onClick={focusMain}>
        Skip to the content
      </button>
      <Sidebar route={route} readOnly={info.readOnly} changes={changes} />
      <CallerName.Provider value={info.by}>
        <Contained route={route}>
          {session === undefined ? (
            <PageView route={route} writable={writable} />
          ) : (
            <SessionView
              key={JSON.stringify([session, lane])}
              route={{ ...route, session, lane }}
              writable={writable}
              onChange={() => setChanges((count) => count + 1)}
            />
          )}
        </Contained>
      </CallerName.Provider>
    </div>
  );
}

/** A view that throws while it is drawn would otherwise freeze the whole page, with old data on show. */
function Contained({ route, children }: { route: Route; children: ComponentChildren }) {
  const [error, reset] = useErrorBoundary((thrown) => console.error(thrown));
  useEffect(() => reset(), [route]);
  if (!error) return children;
  return (
    <main>
      <Empty title="This view could not be drawn">
        {String(error)}. What you typed is kept. Reload to try again, or{" "}
        <a href={href({})}>go to the start</a>.
      </Empty>
    </main>
  );
}

/** A link to an anchor would replace the route, which is in the fragment too. */
function focusMain(): void {
  const main = document.querySelector("main");
  main?.setAttribute("tabindex", "-1");
  main?.focus();
}
