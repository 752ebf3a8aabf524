import type { Datagram } from '../wire/datagram.js';
import type { IpAddress } from '../wire/ip-address.js';
import type { DatagramLink, DatagramSink } from './datagram-link.js';

/** A link around another. It passes everything on; a subclass changes what it must. */
export abstract class LinkWrapper implements DatagramLink, DatagramSink {
  readonly address: IpAddress;
  readonly sourcePort: number;
  readonly bufferBytes: number;
  /** Set while `receive` runs. */
  protected sink!: DatagramSink;

  constructor(protected readonly inner: DatagramLink) {
    this.address = inner.address;
    this.sourcePort = inner.sourcePort;
    this.bufferBytes = inner.bufferBytes;
  }

  abstract reserve(peer: IpAddress, length: number, alone: boolean): Datagram | undefined;
  abstract commit(): void;
  abstract onDatagram(datagram: Datagram): void;

  onUndelivered(peer: IpAddress, code: string): void {
    this.sink.onUndelivered(peer, code);
  }

  counters(): Record<string, number> {
    return this.inner.counters();
  }

  mtuTo(peer: IpAddress): number {
    return this.inner.mtuTo(peer);
  }

  join(group: IpAddress): () => void {
    return this.inner.join(group);
  }

  flush(): void {
    this.inner.flush();
  }

  receive(sink: DatagramSink): number {
    this.sink = sink;
    return this.inner.receive(this);
  }

  idleMs(): number {
    return this.inner.idleMs();
  }

  watch(wake: (() => void) | undefined): void {
    this.inner.watch(wake);
  }

  pause(timeoutMs: number): void {
    this.inner.pause(timeoutMs);
  }

  close(): Promise<void> {
    return this.inner.close();
  }
}
