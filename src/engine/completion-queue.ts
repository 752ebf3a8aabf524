import { invalidArgument } from '../errors.js';
import { Armed, CompletionFlag, CQ_OVERRUN, CQE, Status } from './rings/layout.js';
import { Ring, type RingAllocator } from './rings/ring.js';

/** A work request, as far as its completion needs it. */
export class Work {
  idLow = 0;
  idHigh = 0;
  status = Status.SUCCESS;
  completionOpcode = 0;
  completionFlags = 0;
  byteLength = 0;
  /** The immediate, or a key to invalidate. */
  extra = 0;
  /** For a datagram that was received. */
  sourceQp = 0;
  packetType = 0;
}

export interface CompletionListener {
  onCompletion(): void;
  onOverrun(): void;
}

/** The engine's end of a completion ring. */
export class EngineCompletionQueue {
  ring: Ring;
  /** The work queues that feed it. */
  users = 0;
  private producer = 0;
  private overrun = false;

  constructor(
    public capacity: number,
    private readonly allocate: RingAllocator,
    private readonly listener: CompletionListener,
  ) {
    this.ring = Ring.create(capacity, CQE.size, allocate);
  }

  /** Moves the unpolled completions to the start of a new ring. Returns the index that the first had in the old one. */
  resize(capacity: number): number {
    const first = this.ring.consumer;
    const count = (this.producer - first) & this.ring.mask;
    if (count > capacity) {
      const problem = `A completion queue with ${count} unpolled completions cannot shrink to ${capacity}.`;
      throw invalidArgument('capacity', problem, 'Poll them first.');
    }
    this.ring = this.ring.resized(capacity, first, count, this.allocate);
    this.producer = count;
    this.capacity = capacity;
    return first;
  }

  push(work: Work, qpNumber: number, solicited: boolean): void {
    const { ring } = this;
    if (this.overrun) return;
    if (((this.producer - ring.consumer) & ring.mask) >= this.capacity) {
      this.overrun = true;
      ring.status = CQ_OVERRUN;
      this.listener.onOverrun();
      return;
    }
    const { view } = ring;
    const at = ring.offsetOf(this.producer);
    view.setInt32(at + CQE.id, work.idLow, true);
    view.setInt32(at + CQE.id + 4, work.idHigh, true);
    view.setInt32(at + CQE.status, work.status, true);
    view.setInt32(at + CQE.opcode, work.completionOpcode, true);
    view.setUint32(at + CQE.byteLength, work.byteLength, true);
    view.setInt32(at + CQE.extra, work.extra, (work.completionFlags & CompletionFlag.IMMEDIATE) === 0);
    view.setInt32(at + CQE.qpNumber, qpNumber, true);
    view.setInt32(at + CQE.flags, work.completionFlags, true);
    view.setInt32(at + CQE.sourceQp, work.sourceQp, true);
    view.setUint8(at + CQE.serviceLevel, work.packetType);
    view.setUint8(at + CQE.port, 1);
    this.producer = ring.next(this.producer);
    ring.producer = this.producer;

    const { armed } = ring;
    if (armed === Armed.ANY || (armed === Armed.SOLICITED && (solicited || work.status !== Status.SUCCESS))) {
      ring.armed = Armed.NO;
      this.listener.onCompletion();
    }
  }
}
