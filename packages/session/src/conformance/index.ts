import { branchCases } from "./branch-cases.ts";
import { commitCases } from "./commit-cases.ts";
import { copyCases } from "./copy-cases.ts";
import { costCases } from "./cost-cases.ts";
import { dataCases } from "./data-cases.ts";
import { type Backend, Fixture } from "./fixture.ts";
import { indexCases } from "./index-cases.ts";
import { listingCases } from "./listing-cases.ts";
import { randomCases } from "./random-cases.ts";
import { replaceCases } from "./replace-cases.ts";
import { sharedCases } from "./shared-cases.ts";
import { storeCases } from "./store-cases.ts";
import { textCases } from "./text-cases.ts";
import { walkCases } from "./walk-cases.ts";

export type { Backend, TestStore } from "./fixture.ts";

/** What `conformance` needs. */
export interface ConformanceOptions {
  /** The test runner's function that declares a test, such as `test` of Vitest or `node:test`. */
  readonly test: (name: string, run: () => Promise<void>) => unknown;
  readonly backend: Backend;
  /** Seeds for the random comparison with the memory backend, one test each. */
  readonly seeds?: readonly number[];
}

/** Declares the tests that every storage backend must pass. Each runs on a new, empty store. */
export function conformance({ test, backend, seeds = [1, 2, 3] }: ConformanceOptions): void {
  const groups = {
    commits: commitCases,
    data: dataCases,
    branches: branchCases,
    walks: walkCases,
    store: storeCases,
    listing: listingCases,
    copies: copyCases,
    replacing: replaceCases,
    text: textCases,
    index: indexCases,
    shared: sharedCases,
    cost: costCases,
    random: randomCases(seeds),
  };
  for (const [group, cases] of Object.entries(groups)) {
    for (const [name, run] of Object.entries(cases)) {
      test(`${group}: ${name}`, async () => {
        const fixture = await Fixture.on(backend);
        try {
          await run(fixture);
        } catch (error) {
          // A failure to clean up would hide the one that matters.
          await fixture.dispose().catch(() => {});
          throw error;
        }
        await fixture.dispose();
      });
    }
  }
}
