import { statSync } from "node:fs";
import { BaseSequencer, type TestSpecification } from "vitest/node";

/** Files that take more than about ten seconds. One that started last would keep the run going on a single core. */
const LONG = [
  /\/simulator\/test\//,
  /\/keelson\/test\/(on-disk|upgrade|formats\/migration|production\/large-sessions)/,
  /\/server\/test\/inspector/,
  /\/cli\/test\/postgres/,
  /\/cluster\/test\//,
  /\/storage-postgres\/test\/conformance/,
];

/**
 * Vitest goes by the times of the last run, which a fresh clone lacks. This order is the same everywhere. A project's
 * files stay together, since a worker is replaced whenever the next file belongs to another project.
 */
export class LongestFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]) {
    const rank = ({ moduleId }: TestSpecification) => [...LONG, /./].findIndex((kind) => kind.test(moduleId));
    const size = ({ moduleId }: TestSpecification) => statSync(moduleId).size;
    return files.toSorted(
      (a, b) => a.project.name.localeCompare(b.project.name) || rank(a) - rank(b) || size(b) - size(a),
    );
  }
}
