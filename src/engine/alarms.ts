const NEVER = Number.POSITIVE_INFINITY;

export class Alarm {
  dueMs = NEVER;
  /** Its place in the heap, or -1. */
  position = -1;

  constructor(
    private readonly alarms: Alarms,
    readonly ring: () => void,
  ) {}

  /** Rings after `delayMs`, whatever was set before. */
  set(delayMs: number): void {
    this.alarms.move(this, this.alarms.now + delayMs);
  }

  /** Rings at `dueMs` or before. It is nearly free for a deadline that keeps moving away: check again when it rings. */
  ringBy(dueMs: number): void {
    if (dueMs < this.dueMs) this.alarms.move(this, dueMs);
  }

  cancel(): void {
    this.alarms.move(this, NEVER);
  }
}

/** The engine's time, and all its timers in one heap. It reads no clock: whoever drives the engine sets `now`. */
export class Alarms {
  now = 0.5;
  private readonly heap: Alarm[] = [];

  get nextDueMs(): number {
    return this.heap.length > 0 ? this.heap[0]!.dueMs : NEVER;
  }

  create(ring: () => void): Alarm {
    return new Alarm(this, ring);
  }

  /** Returns whether any was due. */
  ringDue(): boolean {
    let rang = false;
    while (this.nextDueMs <= this.now) {
      const alarm = this.heap[0]!;
      alarm.cancel();
      alarm.ring();
      rang = true;
    }
    return rang;
  }

  move(alarm: Alarm, dueMs: number): void {
    const { heap } = this;
    const { position } = alarm;
    alarm.dueMs = dueMs;
    if (dueMs !== NEVER) {
      this.settle(alarm, position < 0 ? heap.push(alarm) - 1 : position);
    } else if (position >= 0) {
      alarm.position = -1;
      const last = heap.pop()!;
      if (last !== alarm) this.settle(last, position);
    }
  }

  private settle(alarm: Alarm, from: number): void {
    const { heap } = this;
    let position = from;
    for (;;) {
      let other = (position - 1) >> 1;
      if (position === 0 || heap[other]!.dueMs <= alarm.dueMs) {
        other = 2 * position + 1;
        if (other + 1 < heap.length && heap[other + 1]!.dueMs < heap[other]!.dueMs) other++;
        if (other >= heap.length || heap[other]!.dueMs >= alarm.dueMs) break;
      }
      heap[position] = heap[other]!;
      heap[position]!.position = position;
      position = other;
    }
    heap[position] = alarm;
    alarm.position = position;
  }
}
