// The file threads. There are few until jobs have to wait, and jobs that wait for the disk never take the last one.
import { Worker } from 'node:worker_threads';
import type { Runtime, Timer } from '../../../os/runtime.js';
import { refusal } from '../file-system.js';
import type { JobMessage, JobOutcome, Jobs, ThreadSetup } from './file-thread.js';

const MIN_THREADS = 2;
const MAX_THREADS = 10;
/** A job that has waited this long gets another thread started. */
const PATIENCE_MS = 20;

const SLOW_JOBS: ReadonlySet<keyof Jobs> = new Set([
  'setAttributes',
  'sync',
  'startWriteback',
  'close',
  'create',
  'remove',
  'rename',
  'link',
  'search',
] as const);

interface Job {
  readonly message: JobMessage;
  readonly slow: boolean;
  readonly lane: string | undefined;
  readonly queuedAt: number;
  resolve(value: unknown): void;
  reject(error: unknown): void;
}

interface Thread {
  readonly worker: Worker;
  /** Posted and not yet answered, oldest first. More than one only if they share a lane. */
  readonly jobs: Job[];
}

type Run<Name extends keyof Jobs> = Promise<ReturnType<Jobs[Name]>>;

export class ThreadPool {
  readonly #workers: Worker[] = [];
  readonly #idle: Thread[] = [];
  readonly #lanes = new Map<string | undefined, Thread>();
  readonly #quickQueue: Job[] = [];
  readonly #slowQueue: Job[] = [];
  #readyThreads = 0;
  #slowThreads = 0;
  #growth: Timer | undefined;

  constructor(
    readonly setup: ThreadSetup,
    readonly runtime: Runtime,
  ) {
    for (let i = 0; i < MIN_THREADS; i++) this.#startThread();
  }

  run<Name extends keyof Jobs>(name: Name, ...args: Parameters<Jobs[Name]>): Run<Name> {
    return this.runInLane(undefined, name, ...args);
  }

  /** Jobs in one lane run in order, on one thread, with no pause between them. */
  runInLane<Name extends keyof Jobs>(lane: string | undefined, name: Name, ...args: Parameters<Jobs[Name]>): Run<Name> {
    return new Promise<unknown>((resolve, reject) => {
      const slow = SLOW_JOBS.has(name);
      const job: Job = { message: [name, ...args], slow, lane, queuedAt: this.runtime.now(), resolve, reject };
      (slow ? this.#slowQueue : this.#quickQueue).push(job);
      this.#dispatch();
    }) as Run<Name>;
  }

  /** No job may be left. */
  async close(): Promise<void> {
    this.#growth?.cancel();
    await Promise.all(this.#workers.map((worker) => worker.terminate()));
  }

  #startThread(): void {
    const worker = new Worker(new URL('./file-thread.js', import.meta.url), {
      workerData: this.setup,
      execArgv: [],
      resourceLimits: { maxYoungGenerationSizeMb: 3 },
    });
    this.#workers.push(worker);
    const thread: Thread = { worker, jobs: [] };
    // A thread that dies ends the process: its jobs' outcomes are unknown, and clients resend to a restarted server.
    worker.on('message', (message: JobOutcome | 'ready') => {
      if (message === 'ready') this.#readyThreads++;
      else this.#finish(thread, message);
      if (thread.jobs.length === 0) this.#idle.push(thread);
      this.#dispatch();
    });
  }

  #finish(thread: Thread, outcome: JobOutcome): void {
    const job = thread.jobs.shift()!;
    if (thread.jobs.length === 0) {
      this.#lanes.delete(job.lane);
      if (job.slow) this.#slowThreads--;
    }
    if ('value' in outcome) job.resolve(outcome.value);
    else job.reject('fault' in outcome ? outcome.fault : refusal(outcome.code, outcome.syscall));
  }

  #dispatch(): void {
    const [slow, quick] = [this.#slowQueue, this.#quickQueue];
    for (;;) {
      const slowThread = slow[0] && this.#threadFor(slow[0]);
      const quickThread = quick[0] && this.#threadFor(quick[0]);
      if (slowThread && !(quickThread && quick[0]!.queuedAt < slow[0]!.queuedAt)) this.#post(slowThread, slow.shift()!);
      else if (quickThread) this.#post(quickThread, quick.shift()!);
      else break;
    }
    if (slow.length + quick.length > 0 && this.#workers.length < MAX_THREADS) {
      this.#growth ??= this.runtime.setTimer(PATIENCE_MS, () => this.#growIfStalled());
    }
  }

  #threadFor({ lane, slow }: Job): Thread | undefined {
    const mayStart = !slow || this.#slowThreads < this.#readyThreads - 1;
    return this.#lanes.get(lane) ?? (mayStart ? this.#idle.at(-1) : undefined);
  }

  #post(thread: Thread, job: Job): void {
    if (thread.jobs.length === 0) {
      this.#idle.pop();
      if (job.lane !== undefined) this.#lanes.set(job.lane, thread);
      if (job.slow) this.#slowThreads++;
    }
    thread.jobs.push(job);
    thread.worker.postMessage(job.message);
  }

  #growIfStalled(): void {
    this.#growth = undefined;
    const oldest = Math.min(this.#slowQueue[0]?.queuedAt ?? Infinity, this.#quickQueue[0]?.queuedAt ?? Infinity);
    const noneStarting = this.#readyThreads === this.#workers.length;
    if (noneStarting && this.runtime.now() - oldest >= PATIENCE_MS) this.#startThread();
    this.#dispatch();
  }
}
