import type { Runtime } from '../../os/runtime.js';

const PERIOD_MS = 60_000;
const MAX_REPORTS_IN_A_PERIOD = 100;

/** Passes each distinct message on once a minute, and only so many in all, so that no peer can flood the log. */
export function withoutRepeats(runtime: Runtime, report: (problem: Error) => void): (problem: Error) => void {
  const told = new Set<string>();
  let periodEnd = -Infinity;
  return (problem) => {
    if (runtime.now() >= periodEnd) {
      periodEnd = runtime.now() + PERIOD_MS;
      told.clear();
    }
    if (told.has(problem.message) || told.size === MAX_REPORTS_IN_A_PERIOD) return;
    told.add(problem.message);
    report(problem);
  };
}
