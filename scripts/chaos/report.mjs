export const seconds = (ms) => `${(ms / 1000).toFixed(1)} s`;

export const say = (line) => console.log(`${seconds(performance.now()).padStart(7)}  ${line}`);

/** Says what the workers gave to `onError`, then the verdict, and exits. */
export function conclude(fleet, found) {
  const errors = fleet.readLog().filter(({ type }) => type === "error");
  for (const name of new Set(errors.map((error) => error.name))) {
    const named = errors.filter((error) => error.name === name);
    say(`workers reported ${name} ${named.length} times, first: ${named[0].text}`);
  }
  const violations = [...fleet.crashed().map(() => "a worker crashed"), ...found];
  for (const violation of violations.slice(0, 20)) say(`VIOLATION: ${violation}`);
  say(violations.length > 0 ? `FAILED: ${violations.length} violations` : "PASSED");
  process.exit(violations.length > 0 ? 1 : 0);
}
