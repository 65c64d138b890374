// Decides which mutants the tests of one file kill.
//
// A mutant that survives has to face every test that reaches it, which for many is the whole suite. So the living ones face
// the tests together, and are told apart only when a test fails. That can err in one direction only: one mutant may
// hide another, but none is killed until a test has passed without it, and failed twice with it alone.

/** Most mutants die at once, and would only break up a group. So each meets its first tests alone, for this long. */
const ALONE_MS = 100;
/** Mutants this near to each other are the likeliest to hide one another, and face quick tests apart. */
const NEAR_LINES = 5;

export const isQuick = (test) => test.ms < 250;
const hastyLimit = (test) => 2 * test.ms + 250;
const patientLimit = (test) => 4 * test.ms + 2000;

const isAlive = (mutant) => !mutant.death;
const blamed = (group, failure) => group.filter(({ number }) => failure.reached.includes(number));
const halves = (list) => [list.slice(0, list.length >> 1), list.slice(list.length >> 1)];

/** Runs a file with no mutant on, and marks those that it reaches. Only the `tests` that pass here are used. */
export async function survey(tester, file, mutants, fatal = []) {
  const skip = fatal.map(({ test }) => test);
  const { passed, failures, hasDied } = await tester.run({ file, count: mutants.length, on: [], skip });
  // A slow test that never yields takes the worker with it, and the results of the others.
  if (hasDied && failures[0].test) return survey(tester, file, mutants, [...fatal, ...failures]);
  for (const { reached } of passed) for (const number of reached) mutants[number].reachedBy.add(file);
  return {
    tests: passed.map((test) => ({ ...test, reached: new Set(test.reached) })),
    leftOut: [...fatal, ...failures],
  };
}

/** Gives a `death` to each of the mutants that one of these tests kills. Resolves with the failures that did not hold up. */
export async function hunt(tester, file, allTests, mutants) {
  const doubts = [];
  const reaching = (tests, group) =>
    tests.filter((test) => !test.failsAlone && group.some((m) => test.reached.has(m.number)));

  async function firstFailure(group, tests, limit) {
    const limits = Object.fromEntries(tests.map((test) => [test.id, limit(test)]));
    const on = group.map(({ number }) => number);
    const { passed, failures } = await tester.run({ file, count: mutants.length, on, limits });
    for (const { reached } of passed)
      for (const mutant of group) if (reached.includes(mutant.number)) mutant.testsPassed++;
    // Alone, a test runs on code that is not yet optimised, and can take several times as long as in the survey.
    if (group.length === 0 && passed.length === 1) tests[0].ms = Math.max(tests[0].ms, passed[0].ms);
    return failures[0];
  }

  async function confirm(mutant, test) {
    const without = await firstFailure([], [test], patientLimit);
    // It needs the tests before it, say, and would have every mutant blamed in turn.
    if (without) test.failsAlone = true;
    const again = !without && (await firstFailure([mutant], [test], patientLimit));
    if (again) mutant.death = { file, test: test.name, timedOut: again.timedOut, message: again.message };
    else
      doubts.push({ name: test.name, message: without?.message ?? `It failed only once with ${mutant.id}.` });
  }

  /** Looks for one of the suspects that fails the test. Those that have passed the fewest tests are the likeliest. */
  async function findCulprit(suspects, test) {
    const ranked = suspects.toSorted((a, b) => a.testsPassed - b.testsPassed);
    for (let size = 1; ranked.length > 0; size *= 3) {
      const part = ranked.splice(0, size);
      const failure = await firstFailure(part, [test], hastyLimit);
      if (!failure) continue;
      const culprit = part.length === 1 ? part[0] : await findCulprit(blamed(part, failure), test);
      if (culprit) return culprit;
    }
  }

  async function face(candidates, offered) {
    const group = candidates.filter(isAlive);
    const tests = reaching(offered, group);
    if (tests.length === 0) return;
    const failure = await firstFailure(group, tests, hastyLimit);
    if (!failure) return;
    // A file that does not load fails its first test.
    const test = tests.find(({ id }) => id === failure.test) ?? tests[0];
    const rest = tests.slice(tests.indexOf(test) + 1);
    const culprit = group.length === 1 ? group[0] : await findCulprit(blamed(group, failure), test);
    if (!culprit) {
      // It may take two of them to fail a test, and they would go on doing so.
      for (const half of halves(group)) await face(half, rest);
      return;
    }
    await confirm(culprit, test);
    await face([culprit], rest);
    await face(
      group.filter((mutant) => mutant !== culprit),
      [test, ...rest],
    );
  }

  const reached = mutants.filter((mutant) => isAlive(mutant) && mutant.reachedBy.has(file));
  for (const mutant of reached)
    if (mutant.testsPassed === 0) await face([mutant], firstFew(reaching(allTests, [mutant])));
  const groups = allTests.every(isQuick) ? keptApart(reached.filter(isAlive)) : [reached];
  for (const group of groups) await face(group, allTests);
  return doubts;
}

function firstFew(tests) {
  let totalMs = 0;
  return tests.filter((test) => {
    totalMs += test.ms;
    return totalMs < ALONE_MS || (test === tests[0] && isQuick(test));
  });
}

function keptApart(mutants) {
  const isBefore = (a, b) => a.location.end.line + NEAR_LINES < b.location.start.line;
  const areApart = (a, b) => a.path !== b.path || isBefore(a, b) || isBefore(b, a);
  const groups = [];
  for (const mutant of mutants) {
    const group = groups.find((members) => members.every((member) => areApart(member, mutant)));
    if (group) group.push(mutant);
    else groups.push([mutant]);
  }
  return groups;
}
