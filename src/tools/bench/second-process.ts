// The program that `runBothEnds` starts. It serves one run, and never outlives its parent.
import { openDevice } from '../../devices.js';
import { VerblineError } from '../../errors.js';
import type { Report } from './both-ends.js';
import { serveBench } from './server.js';

const report = (message: Report) => new Promise((sent) => process.send!(message, sent));

const parentGone = new AbortController();
process.on('disconnect', () => parentGone.abort());
// Ctrl-C reaches both processes. The parent ends the run, so that both captures are complete.
process.on('SIGINT', () => {});

try {
  await using device = await openDevice(JSON.parse(process.argv[2]!));
  await serveBench(device, { port: 0, signal: parentGone.signal, onListening: (listening) => report({ listening }) });
} catch (error) {
  if (error instanceof VerblineError) {
    const { code, problem, nextStep, facts } = error;
    await report({ failure: { code, problem, nextStep, facts } });
  } else if (!parentGone.signal.aborted) {
    throw error;
  }
}
process.exit();
