import { Work } from './completion-queue.js';
import type { Accessor, MemoryTable } from './memory-table.js';
import { Access, CompletionOpcode, RECEIVE_WQE, SGE, Status } from './rings/layout.js';
import { Ring, type RingAllocator } from './rings/ring.js';
import { ScatterList } from './scatter-list.js';

/** A receive that a message is using. */
export class ReceiveWork extends Work {
  readonly data = new ScatterList();
  /** Why its segments cannot be written to, if they cannot. */
  refusal: string | undefined = undefined;
}

/** The engine's end of a receive ring. */
export class ReceiveQueue {
  readonly ring: Ring;
  private head = 0;

  constructor(
    capacity: number,
    private readonly maxSegments: number,
    private readonly table: MemoryTable,
    allocate: RingAllocator,
  ) {
    this.ring = Ring.create(capacity, RECEIVE_WQE.data + maxSegments * SGE.size, allocate);
  }

  get isEmpty(): boolean {
    return this.head === this.ring.producer;
  }

  /** Moves the oldest receive into `work`. The queue must not be empty. */
  take(work: ReceiveWork, accessor: Accessor): void {
    const { ring } = this;
    const { view } = ring;
    const at = ring.offsetOf(this.head);
    work.idLow = view.getInt32(at + RECEIVE_WQE.id, true);
    work.idHigh = view.getInt32(at + RECEIVE_WQE.id + 4, true);
    work.status = Status.SUCCESS;
    work.completionOpcode = CompletionOpcode.RECEIVE;
    work.completionFlags = 0;
    work.byteLength = 0;
    work.extra = 0;
    work.data.clear();
    const count = view.getUint32(at + RECEIVE_WQE.segmentCount, true);
    work.refusal =
      count > this.maxSegments
        ? `it has ${count} segments, but the queue takes ${this.maxSegments}`
        : work.data.addSegments(this.table, accessor, view, at + RECEIVE_WQE.data, count, Access.LOCAL_WRITE);
    this.head = ring.next(this.head);
    ring.consumer = this.head;
  }

  /** Drops all receives without completions. */
  reset(): void {
    this.head = this.ring.producer;
    this.ring.consumer = this.head;
  }
}
