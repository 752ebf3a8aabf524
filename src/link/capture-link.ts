import { closeSync, openSync, writeFileSync } from 'node:fs';
import { errorCode, VerblineError } from '../errors.js';
import type { Datagram } from '../wire/datagram.js';
import { solveIpId } from '../wire/icrc.js';
import type { IpAddress } from '../wire/ip-address.js';
import { encodeFileHeader, encodeRecord, type UdpFrame } from '../wire/pcap.js';
import { ICRC_BYTES, ROCE_PORT, RoceHeaders, readHeaders } from '../wire/roce.js';
import type { DatagramLink } from './datagram-link.js';
import { LinkWrapper } from './link-wrapper.js';

const MAX_REMEMBERED = 65_536;
const icrcOf = ({ buffer, end }: Datagram): number => buffer.view.getInt32(end - ICRC_BYTES);

/** Writes all that passes to a pcap file. */
export class CaptureLink extends LinkWrapper {
  private fd: number | undefined;
  private readonly records: Buffer[] = [];
  private readonly headers = new RoceHeaders();
  /** The ICRCs of packets to our own address, which are not recorded again as they arrive. */
  private readonly sentToSelf = new Set<number>();
  private reserved: Datagram | undefined;

  constructor(
    inner: DatagramLink,
    private readonly path: string,
  ) {
    super(inner);
    try {
      this.fd = openSync(path, 'w');
      writeFileSync(this.fd, encodeFileHeader());
    } catch (cause) {
      this.closeFile();
      throw this.writeError(cause);
    }
  }

  reserve(peer: IpAddress, length: number, alone: boolean): Datagram | undefined {
    this.reserved = this.inner.reserve(peer, length, alone);
    return this.reserved;
  }

  commit(): void {
    const datagram = this.reserved!;
    this.record(datagram, {
      source: this.address,
      sourcePort: this.sourcePort,
      destination: datagram.peer,
      ipId: datagram.ipId,
    });
    if (datagram.peer.equals(this.address)) {
      if (this.sentToSelf.size >= MAX_REMEMBERED) this.sentToSelf.clear();
      this.sentToSelf.add(icrcOf(datagram));
    }
    this.inner.commit();
  }

  onDatagram(datagram: Datagram): void {
    // With the ID that the sender used, the ICRC in the file is right.
    const isPacket = readHeaders(datagram.buffer.view, datagram.start, datagram.end, this.headers);
    const ipId = isPacket ? Math.max(0, solveIpId(datagram, this.address)) : 0;
    if (!(isPacket && this.sentToSelf.delete(icrcOf(datagram)))) {
      const destination = datagram.group ?? this.address;
      this.record(datagram, { source: datagram.peer, sourcePort: datagram.peerPort, destination, ipId });
    }
    this.sink.onDatagram(datagram);
  }

  override flush(): void {
    super.flush();
    if (this.records.length === 0) return;
    try {
      writeFileSync(this.fd!, Buffer.concat(this.records.splice(0)));
    } catch (cause) {
      // The traffic matters more than its record.
      this.closeFile();
      process.emitWarning(this.writeError(cause).message);
    }
  }

  override close(): Promise<void> {
    this.flush();
    this.closeFile();
    return super.close();
  }

  private record(datagram: Datagram, route: Pick<UdpFrame, 'source' | 'sourcePort' | 'destination' | 'ipId'>): void {
    if (this.fd === undefined) return;
    const payload = datagram.buffer.bytes.subarray(datagram.start, datagram.end);
    const timeMs = performance.timeOrigin + performance.now();
    this.records.push(encodeRecord({ ...route, timeMs, destinationPort: ROCE_PORT, payload }));
  }

  private closeFile(): void {
    if (this.fd !== undefined) closeSync(this.fd);
    this.fd = undefined;
  }

  private writeError(cause: unknown): VerblineError {
    return new VerblineError('CAPTURE_FAILED', {
      problem: `The capture ${this.path} cannot be written (${errorCode(cause)}).`,
      nextStep: 'Name a file in a folder that exists, is writable and has room.',
      facts: { path: this.path },
      cause,
    });
  }
}
