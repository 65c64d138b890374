import { setImmediate } from "node:timers/promises";
import { startTests } from "@vitest/runner";
import { getTests } from "@vitest/runner/utils";
import { TestRunner, vi } from "vitest";
import { abortIfLate, spentMs, Timeout, within } from "./deadline.mjs";

const LOAD_LIMIT_MS = 20_000;
/** A test that takes longer with no mutant is left out. */
const SLOW_TEST_MS = 8000;
/** After a failure the verdict is known, and what the test opened often cannot close. */
const FAILED_CLEAN_UP_MS = 50;

/**
 * Runs tests of one file, on newly evaluated modules, so mutants of code that runs at load count like any other.
 * @param job.on The numbers of the mutants to switch on.
 * @param job.limits The tests to run until one fails, as a time limit for each id. Without it, all but `skip` run.
 * @returns The tests that `passed` and the `failures`, each with the mutants that it `reached`, also while the file loaded.
 */
export async function runJob({ file, count, on, limits, skip = [] }, onStart) {
  const switches = makeSwitches(count, on);
  globalThis.isMutantOn = switches.isOn;
  vi.resetModules();
  const runner = new JobRunner(file, limits, skip, switches, onStart);
  const [result] = await startTests([{ filepath: file, testIds: limits && Object.keys(limits) }], runner);

  const { passed, failures, outsideTests } = runner;
  // The file did not load, or a hook of a suite failed.
  if (result.result?.state === "fail" && failures.length === 0) {
    const unrun = getTests(result).find(({ id }) => limits?.[id] && !passed.some((test) => test.id === id));
    const message = result.result.errors?.[0].message ?? "A hook failed.";
    const reached = [...outsideTests, ...switches.takeReached()];
    failures.push({ test: unrun?.id, timedOut: runner.timedOut, message, reached });
  }
  switches.turnOff();
  return { passed, failures };
}

function makeSwitches(count, on) {
  const [isOn, wasReached] = [new Uint8Array(count), new Uint8Array(count)];
  for (const number of on) isOn[number] = 1;
  let uses = 0;
  let isOver = false;
  return {
    isOn(number) {
      wasReached[number] = 1;
      // This ends most endless loops in time to save the worker. One that catches the error goes on without the mutants.
      if (++uses % 256 === 0 && !isOver && abortIfLate()) {
        isOver = true;
        throw new Timeout();
      }
      return isOn[number] === 1 && !isOver;
    },
    turnOff() {
      isOver = true;
    },
    takeReached() {
      const numbers = [];
      for (let at = wasReached.indexOf(1); at >= 0; at = wasReached.indexOf(1, at + 1)) numbers.push(at);
      wasReached.fill(0);
      return numbers;
    },
  };
}

class JobRunner extends TestRunner {
  passed = [];
  failures = [];
  outsideTests = new Set();
  timedOut = false;
  // Vitest's own tracer is given only to the runner that Vitest makes.
  trace = undefined;

  constructor(file, limits, skip, switches, onStart) {
    super(globalThis.__vitest_worker__.config);
    Object.assign(this, { limits, skip, switches, onStart });
    this.workerState.filepath = file;
  }

  importFile(file) {
    return this.#step(LOAD_LIMIT_MS, () => import(file));
  }

  onCleanupWorkerContext() {}

  async onBeforeRunTask(test) {
    if (this.skip.includes(test.id)) test.mode = "skip";
    await super.onBeforeRunTask(test);
    if (test.mode !== "run") return;
    for (const number of this.switches.takeReached()) this.outsideTests.add(number);
    this.onStart({ test: test.id, name: test.name });
    this.timedOut = false;
    this.startedAtMs = spentMs();
  }

  runTask(test) {
    return this.#step(this.limits?.[test.id] ?? SLOW_TEST_MS, async () => {
      await TestRunner.getTestFn(test)();
      // Node tells of an unhandled rejection only when the turn is over.
      await setImmediate();
    });
  }

  onTaskFinished(test) {
    test.onFinished = test.onFinished?.map((hook) => (context) => {
      const limitMs = this.limits?.[test.id] ?? SLOW_TEST_MS;
      if (test.result.state === "fail") return within(FAILED_CLEAN_UP_MS, () => hook(context));
      return this.#step(limitMs, () => hook(context));
    });
  }

  onAfterRunTask(test) {
    super.onAfterRunTask(test);
    const reached = [...new Set([...this.outsideTests, ...this.switches.takeReached()])];
    if (test.result.state === "pass") {
      this.passed.push({ id: test.id, name: test.name, ms: spentMs() - this.startedAtMs, reached });
      return;
    }
    const { message } = test.result.errors[0];
    this.failures.push({ test: test.id, name: test.name, timedOut: this.timedOut, message, reached });
    if (this.limits) this.cancel("test-failure");
  }

  #step(limitMs, work) {
    return within(limitMs, work).catch((error) => {
      this.timedOut = error instanceof Timeout;
      throw error;
    });
  }
}
