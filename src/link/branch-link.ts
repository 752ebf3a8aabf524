import type { Datagram } from '../wire/datagram.js';
import type { IpAddress } from '../wire/ip-address.js';
import type { DatagramSink } from './datagram-link.js';
import { LinkWrapper } from './link-wrapper.js';

/** The foot of a second stack of wrappers on one link. It sends through that link, and receives only what it is given. */
export class BranchLink extends LinkWrapper {
  private arrived: Datagram | undefined;

  reserve(peer: IpAddress, length: number, alone: boolean): Datagram | undefined {
    return this.inner.reserve(peer, length, alone);
  }

  commit(): void {
    this.inner.commit();
  }

  /** The next `receive` hands it on. */
  onDatagram(datagram: Datagram): void {
    this.arrived = datagram;
  }

  override receive(sink: DatagramSink): number {
    const { arrived } = this;
    if (arrived === undefined) return 0;
    this.arrived = undefined;
    sink.onDatagram(arrived);
    return 1;
  }

  override async close(): Promise<void> {}
}
