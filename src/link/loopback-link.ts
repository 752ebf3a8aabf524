import { Datagram, PacketBuffer } from '../wire/datagram.js';
import type { IpAddress } from '../wire/ip-address.js';
import type { DatagramLink, DatagramSink } from './datagram-link.js';
import { LinkWrapper } from './link-wrapper.js';

/** Room for one QP's turn, which stays in the cache until it is received. */
const QUEUE_BYTES = 288 << 10;
const LENGTH_BYTES = 4;

/** Carries datagrams for the link's own address through memory. */
export class LoopbackLink extends LinkWrapper {
  /** Each buffer holds lengths and datagrams in turn. One fills while the other is received. */
  private outgoing = new Datagram(new PacketBuffer(Buffer.allocUnsafeSlow(QUEUE_BYTES)));
  private incoming = new Datagram(new PacketBuffer(Buffer.allocUnsafeSlow(QUEUE_BYTES)));
  private filled = 0;
  private isLocal = false;

  constructor(inner: DatagramLink) {
    super(inner);
    for (const datagram of [this.outgoing, this.incoming]) {
      datagram.peer = this.address;
      datagram.peerPort = this.sourcePort;
    }
  }

  reserve(peer: IpAddress, length: number, alone: boolean): Datagram | undefined {
    this.isLocal = peer.equals(this.address);
    if (!this.isLocal) return this.inner.reserve(peer, length, alone);
    const { outgoing } = this;
    outgoing.start = this.filled + LENGTH_BYTES;
    outgoing.end = outgoing.start + length;
    return outgoing.end <= QUEUE_BYTES ? outgoing : undefined;
  }

  commit(): void {
    if (!this.isLocal) return this.inner.commit();
    this.outgoing.buffer.view.setInt32(this.filled, this.outgoing.length);
    this.filled = this.outgoing.end;
  }

  onDatagram(datagram: Datagram): void {
    this.sink.onDatagram(datagram);
  }

  override receive(sink: DatagramSink): number {
    const { outgoing: incoming, filled } = this;
    let count = 0;
    if (filled > 0) {
      this.outgoing = this.incoming;
      this.incoming = incoming;
      this.filled = 0;
      for (let at = 0; at < filled; at = incoming.end, count++) {
        incoming.start = at + LENGTH_BYTES;
        incoming.end = incoming.start + incoming.buffer.view.getInt32(at);
        sink.onDatagram(incoming);
      }
    }
    return count + this.inner.receive(sink);
  }

  override idleMs(): number {
    return this.filled > 0 ? 0 : super.idleMs();
  }
}
