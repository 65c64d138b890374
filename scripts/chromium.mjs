import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";

/** The path of the Chromium that is on PATH, if there is one. */
export function findChromium() {
  return process.env.PATH.split(delimiter)
    .flatMap((directory) => ["chromium", "chromium-browser"].map((name) => join(directory, name)))
    .find(existsSync);
}
