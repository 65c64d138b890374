// For tests that say what a session still has to do. The index also has rows that stay for good, such as those of runs.

/** Whether a row of the index stands for unfinished work. */
export const isWorkRow = ({ key }) => /^(aside$|due\/|untold\/|wait\/)/.test(key);

/** A store's rows of unfinished work. */
export const workRows = async (repo) => (await repo.scanIndex()).filter(isWorkRow);
