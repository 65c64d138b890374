import { MAIN_LANE } from "keelson/core";
import { useEffect, useState } from "preact/hooks";
import { client, credentials } from "./api.ts";
import { useLoaded } from "./hooks.ts";
import { PageView } from "./page-view.tsx";
import { useRoute } from "./route.ts";
import { SessionView } from "./session.tsx";
import { Sidebar } from "./sidebar.tsx";
import { SignIn } from "./sign-in.tsx";

/** The whole page. */
export function App() {
  const route = useRoute();
  const [locked, setLocked] = useState(false);
  // Counts the changes seen in the open session, so that the list does not lag behind it.
  const [changes, setChanges] = useState(0);
  useEffect(() => credentials.addEventListener("unauthorized", () => setLocked(true)), []);
  const info = useLoaded((context) => client.info(context), [], locked ? undefined : 5000).value;
  if (locked) return <SignIn />;

  const { session, lane = MAIN_LANE, view } = route;
  const writable = info?.readOnly === false;
  return (
    <div class={session === undefined && view === undefined ? "app at-home" : "app"}>
      <button type="button" class="skip" onClick={focusMain}>
        Skip to the content
      </button>
      <Sidebar route={route} readOnly={info?.readOnly} changes={changes} />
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
    </div>
  );
}

/** A link to an anchor would replace the route, which is in the fragment too. */
function focusMain(): void {
  const main = document.querySelector("main");
  main?.setAttribute("tabindex", "-1");
  main?.focus();
}
