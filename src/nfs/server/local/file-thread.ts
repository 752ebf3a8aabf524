// The program of a file thread: it runs jobs, one at a time, and may block.
import { parentPort, workerData } from 'node:worker_threads';
import { isRefusal } from '../file-system.js';
import type { Abilities } from './abilities.js';
import { namingJobs } from './naming.js';
import { readingJobs } from './reading.js';
import { Rights } from './rights.js';
import { searchingJobs } from './searching.js';
import { Tree } from './tree.js';
import { writingJobs } from './writing.js';

export interface ThreadSetup {
  /** A descriptor of the exported directory. */
  readonly root: number;
  readonly abilities: Abilities;
  readonly fsid: bigint;
  readonly umask: number;
  readonly modeLock: Int32Array;
}

export type Jobs = typeof jobs;
export type JobMessage = readonly [name: keyof Jobs, ...args: unknown[]];
export type JobOutcome = { value: unknown } | { code: string; syscall: string } | { fault: unknown };

const { root, abilities, fsid, umask, modeLock } = workerData as ThreadSetup;
const tree = new Tree(root, abilities, fsid);
const rights = new Rights(abilities, modeLock);
const jobs = {
  ...readingJobs(tree, rights),
  ...writingJobs(tree, rights),
  ...namingJobs(tree, rights, umask),
  ...searchingJobs(tree),
};

function run([name, ...args]: JobMessage): JobOutcome {
  try {
    return { value: (jobs[name] as (...args: unknown[]) => unknown)(...args) };
  } catch (error) {
    return isRefusal(error) ? { code: error.code, syscall: error.syscall } : { fault: error };
  }
}

parentPort!.on('message', (job: JobMessage) => parentPort!.postMessage(run(job)));
parentPort!.postMessage('ready');
