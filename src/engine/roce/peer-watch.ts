import { VerblineError } from '../../errors.js';
import type { Alarm } from '../alarms.js';
import type { EngineQueuePair } from '../queue-pair.js';

const FIRST_CHECK_MS = 1000;
const SLOWEST_CHECK_MS = 8000;
/** About a minute, which a busy or briefly stopped peer survives. */
const MAX_UNANSWERED = 10;
/** The peer's last packets, its disconnect among them, may still be on their way after the network's report. */
const GRACE_MS = 50;

/** Notices that a connection's peer has vanished. A QP that only waits for messages would never learn that by itself. */
export class PeerWatch {
  private wasBusy = true;
  private intervalMs = FIRST_CHECK_MS;
  private unanswered = 0;
  private isRefused = false;
  private readonly alarm: Alarm;

  constructor(
    private readonly qp: EngineQueuePair,
    private readonly probe: () => void,
  ) {
    this.alarm = qp.adapter.alarms.create(() => this.check());
    this.alarm.set(this.intervalMs);
  }

  /** The peer's host says that nothing listens on the RoCE port. */
  noteRefused(): void {
    if (!this.isRefused) this.alarm.set(GRACE_MS);
    this.isRefused = true;
  }

  /** For each packet from the peer. `isWork` if it is more than a probe or the answer to one. */
  noteHeard(isWork: boolean): void {
    this.unanswered = 0;
    if (!isWork || this.wasBusy) return;
    this.wasBusy = true;
    if (!this.isRefused) this.alarm.set(FIRST_CHECK_MS);
  }

  stop(): void {
    this.alarm.cancel();
  }

  private check(): void {
    if (this.isRefused) return this.fail('is gone: its process has ended, or a firewall now rejects UDP port 4791');
    if (this.unanswered++ >= MAX_UNANSWERED) return this.fail('has not answered for a minute');
    if (!this.wasBusy) this.probe();
    this.intervalMs = this.wasBusy ? FIRST_CHECK_MS : Math.min(SLOWEST_CHECK_MS, this.intervalMs * 2);
    this.wasBusy = false;
    this.alarm.set(this.intervalMs);
  }

  private fail(what: string): void {
    const { number: qpNumber, settings } = this.qp;
    this.qp.fail(
      new VerblineError('RDMA_PEER_GONE', {
        problem: `The peer at ${settings.peerAddress} ${what}.`,
        nextStep: 'See why it stopped, or whether the network between is down, then connect again.',
        facts: { qpNumber, peerAddress: settings.peerAddress, peerQpNumber: settings.peerQpNumber },
      }),
    );
  }
}
