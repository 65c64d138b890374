// Why an action failed. That is said beside its button, or in a bar over the page if the button has gone.
import { errorMessage } from "keelson/core";
import { useLayoutEffect, useState } from "preact/hooks";
import { ApiError } from "../src/client/index.ts";
import { reachability } from "./api.ts";
import { uncovered } from "./places.ts";

/** One request can fail while the next gets through, and a notice that only flashed would pass for success. */
const OUTAGE_SHOWN_MS = 2000;

/** Whether no answer came from the server, so that what was asked may or may not have been done. */
export function isOutage(error: unknown): boolean {
  // A proxy's error page has no name of ours.
  return error instanceof ApiError
    ? error.status > 501 && error.name === "ApiError"
    : error instanceof TypeError;
}

/** An error as a sentence. */
export function explain(error: unknown): string {
  return error instanceof TypeError ? "The server cannot be reached." : errorMessage(error);
}

/** Calls `clear` once the server is back, if the error is that it was away. */
export function whenOver(error: unknown, clear: () => void): void {
  if (!isOutage(error)) return;
  setTimeout(() => reachability.addEventListener("reached", clear, { once: true }), OUTAGE_SHOWN_MS);
}

let shown: readonly string[] = [];
let redrawBar = () => {};

function dismiss(text: string): void {
  if (!shown.includes(text)) return;
  shown = shown.filter((other) => other !== text);
  uncovered();
  redrawBar();
}

/** Puts a refusal in the bar, until it is dismissed. */
export function showRefusal(what: string | undefined, error: unknown): void {
  const text = what ? `${what}: ${explain(error)}` : explain(error);
  shown = [...new Set([...shown, text])];
  redrawBar();
  whenOver(error, () => dismiss(text));
}

/** The refusals that have no other place. It floats, since a line in the page would move buttons. */
export function RefusalBar() {
  const [, redraw] = useState({});
  useLayoutEffect(() => {
    redrawBar = () => redraw({});
  }, []);
  return (
    <div class="refusals">
      {shown.map((text) => (
        <div key={text}>
          <p role="alert">{text}</p>
          <button type="button" onClick={() => dismiss(text)}>
            Dismiss
          </button>
        </div>
      ))}
    </div>
  );
}
