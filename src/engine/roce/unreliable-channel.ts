import type { Alarm } from '../alarms.js';
import type { EngineQueuePair } from '../queue-pair.js';
import { QpState, Status } from '../rings/layout.js';
import { MEMORY_GONE } from '../scatter-list.js';
import type { SendWork } from '../send-queue.js';
import type { Channel } from '../transport.js';
import type { RoceCounters } from './counters.js';
import { Outcome, PACKETS_PER_TURN, type PacketWriter } from './packet-writer.js';

/** What a datagram takes in the receiver's socket beside its payload, if it arrives alone. */
const OVERHEAD_BYTES = 1024;
/** A socket buffer like ours takes this long to fill, so a receiver may be away for as long. */
const FILL_MS = 4;
const MAX_BYTES_PER_MS = 512 << 10;

export interface UnreliableHost {
  readonly tally: RoceCounters;
  readonly socketBufferBytes: number;
  onUnreliableClosed(channel: UnreliableChannel): void;
}

/**
 * What UC and UD share: a request is complete once it has left. Nothing tells how the receiver fares, so packets leave at
 * a fixed rate, in bursts of a millisecond's worth.
 */
export abstract class UnreliableChannel implements Channel {
  protected isHalted = false;
  /** The sequence number of the next packet. */
  private next = 0;
  private readonly bytesPerMs: number;
  private creditBytes: number;
  private creditedAtMs: number;
  private readonly alarm: Alarm;

  constructor(
    readonly qp: EngineQueuePair,
    protected readonly writer: PacketWriter,
    protected readonly host: UnreliableHost,
  ) {
    const { alarms } = qp.adapter;
    this.bytesPerMs = this.creditBytes = Math.min(MAX_BYTES_PER_MS, host.socketBufferBytes / FILL_MS);
    this.creditedAtMs = alarms.now;
    this.alarm = alarms.create(() => qp.wake());
  }

  /** Checks what is particular to a request that has just started. Returns how many packets it takes. */
  protected abstract prepare(work: SendWork): number;
  protected abstract sendPacket(work: SendWork, sequence: number): number;

  get isSending(): boolean {
    return this.qp.sends.at(this.qp.sends.head)?.started === true;
  }

  startSending(): void {
    this.next = this.qp.settings.sendPsn;
  }

  transmit(): boolean {
    const { qp } = this;
    const { now } = qp.adapter.alarms;
    this.creditBytes = Math.min(this.bytesPerMs, this.creditBytes + (now - this.creditedAtMs) * this.bytesPerMs);
    this.creditedAtMs = now;
    for (let budget = PACKETS_PER_TURN; budget > 0; budget--) {
      const work = this.isHalted ? undefined : qp.sends.at(qp.sends.head);
      if (work === undefined || !(work.started || this.start(work))) return false;
      if (work.status === Status.SUCCESS && this.next < work.endSequence) {
        if (this.creditBytes <= 0) {
          this.alarm.ringBy(now + 0.5 - this.creditBytes / this.bytesPerMs);
          return false;
        }
        const outcome = this.sendPacket(work, this.next);
        if (outcome === Outcome.LINK_FULL) return true;
        if (outcome === Outcome.MEMORY_GONE)
          work.refuse(Status.LOC_PROT_ERR, `could not finish a request: ${MEMORY_GONE}`);
        this.creditBytes -= OVERHEAD_BYTES + work.byteLength / (work.endSequence - work.firstSequence);
        this.next++;
      }
      // Its own multicast can have failed it.
      if (this.isHalted) return false;
      if (work.status !== Status.SUCCESS) {
        qp.failSend(work.status, work.problem);
      } else if (this.next === work.endSequence) {
        qp.sends.completeHead();
        qp.noteSendsDone();
      }
    }
    return true;
  }

  /** Only connections have a peer to watch. */
  watchPeer(): void {}

  halt(): void {
    this.isHalted = true;
    this.alarm.cancel();
  }

  close(): void {
    this.halt();
    this.host.onUnreliableClosed(this);
  }

  private start(work: SendWork): boolean {
    const { sends, state } = this.qp;
    if (state !== QpState.RTS) return false;
    sends.start(work, sends.head);
    const hasPackets = work.status === Status.SUCCESS && !work.isLocal;
    work.firstSequence = this.next;
    work.endSequence = this.next + (hasPackets ? this.prepare(work) : 0);
    return true;
  }
}
