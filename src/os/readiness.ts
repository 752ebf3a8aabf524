import { lazy, native, whyNoNativeCalls } from './native.js';

/** Waits for a descriptor on the event loop. It is watched only while someone waits, which spares senders a wake-up. */
export class ReadinessWatch {
  private readonly handle;
  private readonly onReady: (status: unknown) => void;
  private watching = false;

  /** `wake` runs outside Node's usual callback scope: it should only schedule work, as with `setImmediate`. */
  constructor(fd: number, wake: (failed: boolean) => void) {
    this.onReady = (status) => {
      this.stop();
      wake(status !== 0);
    };
    this.handle = native().koffi.node.poll(fd, this.onReady);
    this.handle.stop();
  }

  /** Calls `wake` once, when the descriptor is readable or has an error. */
  start(): void {
    if (!this.watching) this.handle.start(this.onReady);
    this.watching = true;
  }

  stop(): void {
    if (this.watching) this.handle.stop();
    this.watching = false;
  }

  close(): void {
    this.watching = false;
    this.handle.close();
  }
}

const schedulerYield = lazy((): (() => void) =>
  whyNoNativeCalls() ? () => {} : native().libc.func('int sched_yield()'),
);

/** Lets another thread have this core, if one is waiting for it. */
export function yieldProcessor(): void {
  schedulerYield()();
}
