import { VerblineError } from '../errors.js';

/** Aborts at Ctrl-C or SIGTERM, so that a command can disconnect and finish its capture. A second one kills. */
export function interruption(): AbortSignal {
  const controller = new AbortController();
  for (const signal of ['SIGINT', 'SIGTERM'] as const) {
    process.once(signal, () => {
      const explanation = { problem: `Interrupted by ${signal}.`, nextStep: 'Run it again for a result.' };
      controller.abort(new VerblineError('INTERRUPTED', { ...explanation, facts: { signal } }));
    });
  }
  return controller.signal;
}
