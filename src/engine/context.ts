import { checkInteger } from '../errors.js';
import { busyError, limitError, overrunError } from '../verbs/explanations.js';
import type { QueuePairAttributes, QueuePairCapacity } from '../verbs/index.js';
import type { Adapter } from './adapter.js';
import type { AddressSpace } from './address-space.js';
import { EngineCompletionQueue } from './completion-queue.js';
import { HandleTable } from './handle-table.js';
import { LIMITS } from './limits.js';
import { Domain, type Grant } from './memory-table.js';
import type { Notify } from './notices.js';
import type { EngineQueuePair } from './queue-pair.js';
import type { RingSupply } from './rings/ring.js';
import type { Lane } from './transport.js';

export interface RegionCommand {
  domain: number;
  address: bigint;
  length: number;
  access: number;
}

export interface QueuePairCommand {
  domain: number;
  sendCq: number;
  receiveCq: number;
  capacity: QueuePairCapacity;
}

/** One program's verbs objects on an adapter, and the commands that make, change and destroy them. */
export class Context {
  readonly queuePairs = new HandleTable<EngineQueuePair>('QP');
  private readonly domains = new HandleTable<Domain>('protection domain');
  private readonly grants = new HandleTable<Grant>('region or window');
  private readonly completionQueues = new HandleTable<EngineCompletionQueue>('completion queue');

  constructor(
    readonly adapter: Adapter,
    private readonly rings: RingSupply,
    readonly notify: Notify,
    readonly lane?: Lane,
  ) {}

  counters(): Record<string, number> {
    return (this.lane ?? this.adapter.transport).counters();
  }

  createDomain(): number {
    if (this.domains.size >= LIMITS.maxProtectionDomains)
      throw limitError('protection domains', LIMITS.maxProtectionDomains);
    return this.domains.add(() => new Domain());
  }

  destroyDomain(handle: number): void {
    const { users } = this.domains.find(handle);
    if (users > 0) throw busyError('protection domain', `${users} QPs, regions or windows`);
    this.domains.delete(handle);
  }

  createRegion(
    { domain, address, length, access }: RegionCommand,
    memory: AddressSpace,
  ): { handle: number; key: number } {
    return this.keep(this.adapter.memory.addRegion(this.domains.find(domain), memory, address, length, access));
  }

  createWindow(domain: number): { handle: number; key: number } {
    return this.keep(this.adapter.memory.addWindow(this.domains.find(domain)));
  }

  destroyGrant(handle: number): void {
    this.adapter.memory.remove(this.grants.find(handle));
    this.grants.delete(handle);
  }

  createCompletionQueue(capacity: number): { handle: number; ring: Buffer } {
    checkInteger('capacity', capacity, 1, LIMITS.maxCompletions);
    if (this.completionQueues.size >= LIMITS.maxCompletionQueues)
      throw limitError('completion queues', LIMITS.maxCompletionQueues);
    const handle = this.completionQueues.add(
      (cq) =>
        new EngineCompletionQueue(capacity, this.rings.allocate, {
          onCompletion: () => this.notify({ kind: 'completion', cq }),
          onOverrun: () => this.failUsersOf(cq),
        }),
    );
    return { handle, ring: this.completionQueues.find(handle).ring.bytes };
  }

  destroyCompletionQueue(handle: number): void {
    const { users, ring } = this.completionQueues.find(handle);
    if (users > 0) throw busyError('completion queue', `${users} work queues`);
    this.completionQueues.delete(handle);
    this.rings.release(ring.bytes);
  }

  createQueuePair({ domain, sendCq, receiveCq, capacity }: QueuePairCommand): {
    number: number;
    sendRing: Buffer;
    receiveRing: Buffer;
  } {
    checkInteger('maxSends', capacity.maxSends, 0, LIMITS.maxQueueDepth);
    checkInteger('maxReceives', capacity.maxReceives, 0, LIMITS.maxQueueDepth);
    checkInteger('maxSegments', capacity.maxSegments, 0, LIMITS.maxSegments);
    checkInteger('maxInlineBytes', capacity.maxInlineBytes, 0, LIMITS.maxInlineBytes);
    const qp: EngineQueuePair = this.adapter.createQueuePair({
      domain: this.domains.find(domain),
      capacity,
      sendCq: this.completionQueues.find(sendCq),
      receiveCq: this.completionQueues.find(receiveCq),
      allocate: this.rings.allocate,
      lane: this.lane,
      listener: {
        onFailure: (error) => this.notify({ kind: 'failure', qpNumber: qp.number, error }),
        onEvent: (type) => this.notify({ kind: 'event', qpNumber: qp.number, type }),
      },
    });
    this.queuePairs.set(qp.number, qp);
    return { number: qp.number, sendRing: qp.sends.ring.bytes, receiveRing: qp.receives.ring.bytes };
  }

  modifyQueuePair(number: number, attributes: QueuePairAttributes): void {
    this.queuePairs.find(number).modify(attributes);
  }

  queryQueuePair(number: number): QueuePairAttributes {
    const { stateName, settings } = this.queuePairs.find(number);
    return { state: stateName, ...structuredClone(settings) };
  }

  destroyQueuePair(number: number): void {
    const qp = this.queuePairs.take(number);
    this.adapter.destroyQueuePair(qp);
    for (const { ring } of [qp.sends, qp.receives]) this.rings.release(ring.bytes);
  }

  /** Something was posted. */
  ringDoorbell(number: number): void {
    this.queuePairs.get(number)?.wake();
  }

  /** Destroys all that is left. */
  close(): void {
    for (const number of this.queuePairs.keys()) this.destroyQueuePair(number);
    for (const handle of this.grants.keys()) this.destroyGrant(handle);
    for (const handle of this.completionQueues.keys()) this.destroyCompletionQueue(handle);
    this.domains.clear();
  }

  private keep(grant: Grant): { handle: number; key: number } {
    return { handle: this.grants.add(() => grant), key: grant.key };
  }

  private failUsersOf(handle: number): void {
    const cq = this.completionQueues.find(handle);
    this.notify({ kind: 'overrun', cq: handle });
    // The overrun happens in the middle of one QP's work, so they fail a moment later.
    const fail = (): void => {
      for (const qp of this.queuePairs.values()) {
        if (qp.parts.sendCq === cq || qp.parts.receiveCq === cq) qp.fail(overrunError(cq.capacity));
      }
    };
    this.adapter.alarms.create(fail).set(0);
  }
}
