// A command stays for as long as its runs can move: the one that it was asked for, the background subagents that that
// starts, and the runs that they wake.
import { type AgentHarness, type AgentLane, NothingToResume, type Outcome } from "keelson";
import { openRuns } from "keelson/hosting";

/** An open run that is not a part of another's call. */
export type OpenRun = ReturnType<typeof openRuns>[number];

/** The runs that a command sees to. */
export class Runs {
  readonly #harness: AgentHarness;
  readonly #leftAlone: ReadonlySet<string>;
  readonly #speakers: ReadonlySet<string>;

  /**
   * @param speakers The lanes whose runs answer the person.
   * @param leftAlone The operations that were open before the command, and are none of its business.
   */
  constructor(harness: AgentHarness, speakers: readonly string[], leftAlone: readonly string[]) {
    this.#speakers = new Set(speakers);
    this.#harness = harness;
    this.#leftAlone = new Set(leftAlone);
  }

  /** Those that are open now. */
  open(): OpenRun[] {
    return openRuns(this.#harness).filter(({ operationId }) => !this.#leftAlone.has(operationId));
  }

  /** Whether a lane's text is an answer to the person, and not a subagent's work. */
  answers(lane: string): boolean {
    return this.#speakers.has(lane);
  }

  /**
   * Goes on with a lane's run, or joins the drive that has it. It gives nothing if the run has ended meanwhile.
   * @param step Takes a manual drive through its steps.
   */
  async resume(
    name: string,
    step?: (lane: AgentLane, first: Outcome) => Promise<Outcome>,
  ): Promise<Outcome | undefined> {
    const lane = await this.#harness.lane(name);
    const result = await lane.resume();
    if (result.ok) return step ? step(lane, result.value) : result.value;
    if (result.error instanceof NothingToResume) return undefined;
    throw result.error;
  }
}

/** When time will let a run move that nobody drives. A blocked one is due, but this process lacks what it needs. */
export function wakeTime({ status, dueAt }: OpenRun): number | undefined {
  return status === "blocked" || status === "running" ? undefined : dueAt;
}

/** Whether a run is moving, or could. */
export function canMove(run: OpenRun): boolean {
  return run.status === "running" || (wakeTime(run) ?? Number.POSITIVE_INFINITY) <= Date.now();
}
