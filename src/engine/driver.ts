import type { Runtime } from '../os/runtime.js';
import type { Adapter } from './adapter.js';

/** After traffic the event loop keeps polling this long, since waking from sleep costs more than a round trip. */
const SPIN_MS = 0.05;
/** Every so many empty polls in a row, this thread's other devices get a turn. */
const POLLS_BETWEEN_COURTESIES = 16;
/**
 * If those polls came within this time, the caller does nothing else. After this long in vain, a poll then waits as long
 * for a packet: on a busy machine, the peer may need this very core. Yielding instead would cost a whole time slice.
 */
const PAUSE_MS = 0.1;
/** A closing device checks this often whether its peers still need it, and stops asking after the second time. */
const LINGER_CHECK_MS = 1;
const MAX_LINGER_MS = 2000;
const LONGEST_TIMER_MS = 2 ** 31 - 1;

const drivers = new Set<Driver>();

/** Runs an adapter on this thread: in its user's polls, and otherwise from the event loop. */
export class Driver {
  private immediate: NodeJS.Immediate | undefined = undefined;
  private timer: NodeJS.Timeout | undefined = undefined;
  private timerDueMs = Number.POSITIVE_INFINITY;
  private lastActiveMs = 0.5;
  private lastCourtesyMs = 0.5;
  private emptyPolls = 0;
  private transmitQueued = false;
  private isClosed = false;

  constructor(
    readonly adapter: Adapter,
    private readonly runtime: Runtime,
  ) {
    drivers.add(this);
    this.wake();
  }

  /** Runs a command at the present time, and sends what it gives rise to. */
  run<T>(command: () => T): T {
    this.readClock();
    try {
      return command();
    } finally {
      this.transmitSoon();
    }
  }

  /** Sends once the caller yields or polls, so that posts made together leave together. */
  transmitSoon(): void {
    if (this.transmitQueued) return;
    this.transmitQueued = true;
    Promise.resolve().then(this.transmitNow);
  }

  /** One turn, for a caller that found its completion queue empty. */
  poll(): void {
    if (this.turn()) {
      this.emptyPolls = 0;
    } else if (++this.emptyPolls % POLLS_BETWEEN_COURTESIES === 0) {
      this.letOthersRun();
    }
  }

  readonly transmitNow = (): void => {
    this.transmitQueued = false;
    if (this.isClosed) return;
    this.readClock();
    if (this.adapter.transmit()) this.lastActiveMs = this.adapter.alarms.now;
    this.wake();
  };

  async close(): Promise<void> {
    this.transmitNow();
    const deadline = this.runtime.now() + MAX_LINGER_MS;
    while (this.adapter.transport.lingerMs() > 0 && this.readClock() < deadline) {
      await new Promise((resolve) => setTimeout(resolve, LINGER_CHECK_MS));
    }
    this.isClosed = true;
    drivers.delete(this);
    clearImmediate(this.immediate);
    clearTimeout(this.timer);
    await this.adapter.transport.close();
  }

  private letOthersRun(): void {
    const { now } = this.adapter.alarms;
    let lastActiveMs = this.lastActiveMs;
    for (const other of drivers) {
      if (other !== this) other.turn();
      lastActiveMs = Math.max(lastActiveMs, other.lastActiveMs);
    }
    if (now - lastActiveMs > PAUSE_MS && now - this.lastCourtesyMs < PAUSE_MS) {
      this.adapter.transport.pause(Math.max(0, Math.min(PAUSE_MS, this.adapter.idleMs())));
    }
    this.lastCourtesyMs = this.readClock();
  }

  private readClock(): number {
    return (this.adapter.alarms.now = this.runtime.now());
  }

  private turn(): boolean {
    const now = this.readClock();
    if (!this.adapter.progress()) return false;
    this.lastActiveMs = now;
    this.wake();
    return true;
  }

  private readonly wake = (): void => {
    if (this.immediate !== undefined || this.isClosed) return;
    this.adapter.transport.watch(undefined);
    this.immediate = setImmediate(this.tick);
  };

  private readonly tick = (): void => {
    this.immediate = undefined;
    if (this.turn()) return;
    const { now } = this.adapter.alarms;
    const idleMs = this.adapter.idleMs();
    if (now - this.lastActiveMs < SPIN_MS || idleMs < SPIN_MS) return this.wake();
    this.adapter.transport.watch(this.wake);
    if (now + idleMs >= this.timerDueMs) return;
    clearTimeout(this.timer);
    this.timerDueMs = now + idleMs;
    this.timer = setTimeout(this.onTimer, Math.min(LONGEST_TIMER_MS, Math.ceil(idleMs)));
  };

  private readonly onTimer = (): void => {
    this.timerDueMs = Number.POSITIVE_INFINITY;
    this.wake();
  };
}
