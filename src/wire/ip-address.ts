import { isIP } from 'node:net';
import ipaddr from 'ipaddr.js';

const V4_MAPPED = 0xffff;

/** An IP address in the form of a RoCEv2 GID (IPv4 is `::ffff:a.b.c.d`), as four signed big-endian words. */
export class IpAddress {
  word0 = 0;
  word1 = 0;
  word2 = 0;
  word3 = 0;

  /** A zone, as in `fe80::1%eth0`, is ignored. */
  static parse(text: string): IpAddress | undefined {
    if (typeof text !== 'string' || !isIP(text)) return undefined;
    const parsed = ipaddr.parse(text.replace(/%.*/, ''));
    const bytes = (parsed instanceof ipaddr.IPv4 ? parsed.toIPv4MappedAddress() : parsed).toByteArray();
    return new IpAddress().read(new DataView(Uint8Array.from(bytes).buffer), 0);
  }

  get isV4(): boolean {
    return this.word2 === V4_MAPPED && this.word0 === 0 && this.word1 === 0;
  }

  get isLoopback(): boolean {
    if (this.isV4) return this.word3 >>> 24 === 127;
    return this.word0 === 0 && this.word1 === 0 && this.word2 === 0 && this.word3 === 1;
  }

  get isMulticast(): boolean {
    return this.isV4 ? this.word3 >>> 28 === 0xe : this.word0 >>> 24 === 0xff;
  }

  get isUnspecified(): boolean {
    return this.word3 === 0 && (this.isV4 || (this.word0 | this.word1 | this.word2) === 0);
  }

  equals(other: IpAddress): boolean {
    return (
      this.word3 === other.word3 &&
      this.word2 === other.word2 &&
      this.word1 === other.word1 &&
      this.word0 === other.word0
    );
  }

  setV4(word: number): this {
    return this.set(0, 0, V4_MAPPED, word);
  }

  read(view: DataView, at: number): this {
    return this.set(view.getInt32(at), view.getInt32(at + 4), view.getInt32(at + 8), view.getInt32(at + 12));
  }

  write(view: DataView, at: number): void {
    view.setInt32(at, this.word0);
    view.setInt32(at + 4, this.word1);
    view.setInt32(at + 8, this.word2);
    view.setInt32(at + 12, this.word3);
  }

  clone(): IpAddress {
    return new IpAddress().set(this.word0, this.word1, this.word2, this.word3);
  }

  toString(): string {
    const address = this.toIpv6();
    return (this.isV4 ? address.toIPv4Address() : address).toString();
  }

  /** As sysfs prints a GID. */
  toGid(): string {
    return this.toIpv6()
      .parts.map((part) => part.toString(16).padStart(4, '0'))
      .join(':');
  }

  private toIpv6(): ipaddr.IPv6 {
    const words = [this.word0, this.word1, this.word2, this.word3];
    return new ipaddr.IPv6(words.flatMap((word) => [word >>> 16, word & 0xffff]));
  }

  private set(word0: number, word1: number, word2: number, word3: number): this {
    this.word0 = word0;
    this.word1 = word1;
    this.word2 = word2;
    this.word3 = word3;
    return this;
  }
}
