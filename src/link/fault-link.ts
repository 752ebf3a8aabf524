import { uniformFloat32 } from 'pure-rand/distribution/uniformFloat32';
import { xoroshiro128plus } from 'pure-rand/generator/xoroshiro128plus';
import type { Runtime } from '../os/runtime.js';
import { Datagram } from '../wire/datagram.js';
import type { IpAddress } from '../wire/ip-address.js';
import type { DatagramLink, DatagramSink } from './datagram-link.js';
import type { FaultSpec } from './fault-spec.js';
import { LinkWrapper } from './link-wrapper.js';

/** A reordered datagram waits this long for another to pass it. */
const OVERTAKE_MS = 0.5;
/** Datagrams held back in one direction; more are dropped, as by a full router. */
const MAX_HELD = 16_384;

/** One direction's chances, and the datagrams that it holds back. */
class Direction {
  private readonly held: { datagram: Datagram; dueMs: number }[] = [];
  private overtaken: { datagram: Datagram; dueMs: number } | undefined;
  private readonly generator;
  /** The fate of the present datagram. */
  private drops = false;
  private reorders = false;
  private duplicates = false;
  private corrupts = false;

  constructor(
    private readonly spec: FaultSpec,
    seed: number,
    private readonly runtime: Runtime,
    private readonly fired: Record<'faultDrops' | 'faultReorders' | 'faultDuplicates' | 'faultCorruptions', number>,
  ) {
    this.generator = xoroshiro128plus(seed | 0);
    // The first numbers of a small seed are not yet random.
    this.generator.jump();
  }

  /** Decides the next datagram's fate. Returns true if it passes untouched; otherwise give it to `disturb`. */
  draw(): boolean {
    const { spec } = this;
    this.drops = this.happens(spec.drop);
    this.reorders = this.happens(spec.reorder);
    this.duplicates = this.happens(spec.duplicate);
    this.corrupts = this.happens(spec.corrupt);
    const mustQueue = spec.delayMs > 0 || this.overtaken !== undefined || this.held.length > 0;
    return !(this.drops || this.reorders || this.duplicates || this.corrupts || mustQueue);
  }

  disturb(datagram: Datagram): void {
    if (this.drops || this.held.length >= MAX_HELD) {
      this.fired.faultDrops++;
      return;
    }
    if (this.corrupts && datagram.length > 0) {
      this.fired.faultCorruptions++;
      const bit = Math.floor(uniformFloat32(this.generator) * datagram.length * 8);
      datagram.buffer.bytes[datagram.start + (bit >> 3)]! ^= 1 << (bit & 7);
    }
    const entry = { datagram, dueMs: this.runtime.now() + this.spec.delayMs };
    if (this.duplicates) {
      this.fired.faultDuplicates++;
      this.held.push(entry);
    }
    if (this.overtaken !== undefined) {
      this.held.push(entry, this.overtaken);
      this.overtaken = undefined;
    } else if (this.reorders) {
      this.fired.faultReorders++;
      this.overtaken = entry;
    } else {
      this.held.push(entry);
    }
  }

  /** Offers the datagrams that are due, until `take` refuses one. Returns how many it took. */
  release(take: (datagram: Datagram) => boolean): number {
    const { held, overtaken } = this;
    if (held.length === 0 && overtaken === undefined) return 0;
    const now = this.runtime.now();
    if (overtaken !== undefined && overtaken.dueMs + OVERTAKE_MS <= now) {
      held.push(overtaken);
      this.overtaken = undefined;
    }
    let count = 0;
    while (count < held.length && held[count]!.dueMs <= now && take(held[count]!.datagram)) count++;
    held.splice(0, count);
    return count;
  }

  idleMs(): number {
    const never = Number.POSITIVE_INFINITY;
    return Math.min(this.held[0]?.dueMs ?? never, (this.overtaken?.dueMs ?? never) + OVERTAKE_MS) - this.runtime.now();
  }

  private happens(chance: number): boolean {
    return chance > 0 && uniformFloat32(this.generator) < chance;
  }
}

/** Drops, reorders, duplicates, corrupts and delays datagrams, in both directions. */
export class FaultLink extends LinkWrapper {
  private readonly fired = { faultDrops: 0, faultReorders: 0, faultDuplicates: 0, faultCorruptions: 0 };
  private readonly outbound: Direction;
  private readonly inbound: Direction;
  private diverted: Datagram | undefined;

  constructor(inner: DatagramLink, spec: FaultSpec, runtime: Runtime) {
    super(inner);
    const seed = spec.seed ?? runtime.random();
    this.outbound = new Direction(spec, seed, runtime, this.fired);
    this.inbound = new Direction(spec, ~seed, runtime, this.fired);
  }

  override counters(): Record<string, number> {
    return { ...super.counters(), ...this.fired };
  }

  reserve(peer: IpAddress, length: number, alone: boolean): Datagram | undefined {
    // A diverted datagram is sealed with IPv4 ID 0, and so must leave alone.
    this.diverted = this.outbound.draw() ? undefined : Datagram.of(Buffer.allocUnsafe(length), peer, 0);
    return this.diverted ?? this.inner.reserve(peer, length, alone);
  }

  commit(): void {
    if (this.diverted === undefined) {
      this.inner.commit();
      return;
    }
    this.outbound.disturb(this.diverted);
    this.outbound.release(this.send);
  }

  override flush(): void {
    this.outbound.release(this.send);
    super.flush();
  }

  onDatagram(datagram: Datagram): void {
    if (this.inbound.draw()) {
      this.sink.onDatagram(datagram);
      return;
    }
    this.inbound.disturb(datagram.clone());
    this.inbound.release(this.deliver);
  }

  override receive(sink: DatagramSink): number {
    return super.receive(sink) + this.inbound.release(this.deliver);
  }

  override idleMs(): number {
    return Math.min(super.idleMs(), this.outbound.idleMs(), this.inbound.idleMs());
  }

  private readonly send = ({ buffer, length, peer }: Datagram): boolean => {
    const target = this.inner.reserve(peer, length, true);
    if (target === undefined) return false;
    buffer.bytes.copy(target.buffer.bytes, target.start);
    this.inner.commit();
    return true;
  };

  private readonly deliver = (datagram: Datagram): boolean => {
    this.sink.onDatagram(datagram);
    return true;
  };
}
