import { constants } from "node:os";

const STOP_SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP"] as const;

/** Resolves at the first Ctrl-C or request to stop, with its usual exit code. A second one ends the process. */
export function stopRequested(): Promise<number> {
  return new Promise((resolve) => {
    let requested = false;
    for (const signal of STOP_SIGNALS) {
      process.on(signal, () => {
        const exitCode = 128 + constants.signals[signal];
        if (requested) process.exit(exitCode);
        requested = true;
        resolve(exitCode);
      });
    }
  });
}
