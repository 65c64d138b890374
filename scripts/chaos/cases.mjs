// A check that met no case has proved nothing. So the cases of a chaos run are counted, by what happened and not by what
// was planned: a signal that was meant to be in time can be late.
import { MINUTE_MS } from "./verify-quotas.mjs";
import { storiesOf } from "./verify-waits.mjs";

const FAULTS = [
  "SIGKILL",
  "SIGSTOP",
  "reset",
  "black hole",
  "partition",
  "restart of PostgreSQL",
  "crash of PostgreSQL",
];

const took = ({ of }, wait) => of("woke", wait).some(({ value }) => value !== undefined);
const isTimed = ({ of }) => of("wait", "first")[0]?.ms !== undefined;
const cameEarly = ({ calls, of }) => calls[0]?.repliedAt < of("wait", "first")[0]?.at;
const made = ({ calls }, name, isAs) => calls.some((call) => call.name === name && isAs(call));

const MESSAGE_CASES = {
  "a sleep ended": ({ of }) => of("woke", "sleep").length > 0,
  "a signal came before its wait": (story) => took(story, "first") && cameEarly(story),
  "a signal ended a wait with no timeout": (story) =>
    took(story, "first") && !cameEarly(story) && !isTimed(story),
  "a signal beat a timeout": (story) => took(story, "first") && isTimed(story),
  "a signal came after the timeout, and went to the next wait": (story) => took(story, "second"),
  "a signal was repeated": (story) => made(story, "signal", ({ duplicate }) => duplicate),
  "a call was approved, and ran": (story) =>
    made(story, "approve", ({ refusal }) => !refusal) && story.of("charge").length > 0,
  "a call was denied": (story) => made(story, "deny", ({ refusal }) => !refusal),
  "an external call was resolved": (story) => made(story, "resolve", ({ refusal }) => !refusal),
  "an external call timed out, and its result came late": (story) =>
    story.kind === "expired" && made(story, "resolve", ({ refusal }) => refusal),
  "a tool's wait lasted through the start of a fault": ({ of }, faults) =>
    faults.some(({ at }) => of("wait")[0]?.at < at && at < of("woke").at(-1)?.at),
  "a tool went on in another worker": ({ of }) => new Set(of("wait").map(({ worker }) => worker)).size > 1,
};

/** How often each case came about. */
export function countCases({ sent, metered, log, faults }) {
  const stories = storiesOf(sent, log);
  const firstBilledAt = log.find(({ type }) => type === "billed")?.at;
  const slidesAt = firstBilledAt + MINUTE_MS;
  const hit = ({ sessions, connections }) => sessions > 0 && connections !== 0;
  const cases = [
    ...FAULTS.map((name) => [
      `${name} met work`,
      faults.filter((fault) => fault.name === name && hit(fault)),
    ]),
    ...Object.entries(MESSAGE_CASES).map(([name, is]) => [
      name,
      stories.filter((story) => is(story, faults)),
    ]),
    [
      "a run waited for the rate limit's first minute to end",
      storiesOf(metered, log).filter(
        ({ takenAt, of }) => takenAt < slidesAt && of("billed")[0]?.at >= slidesAt,
      ),
    ],
    ["a run failed on its budget", metered.filter(({ answer }) => answer.error?.code === "quota_reached")],
  ];
  return Object.fromEntries(cases.map(([name, found]) => [name, found.length]));
}

export const findMissingCases = (cases) =>
  Object.keys(cases).flatMap((name) => (cases[name] === 0 ? [`it never happened that ${name}`] : []));
