import { MASK_24, Opcode, psnDistance, type RoceHeaders, Syndrome, Trait } from '../../wire/roce.js';
import { LIMITS } from '../limits.js';
import type { Claim, MemoryTable } from '../memory-table.js';
import type { EngineQueuePair } from '../queue-pair.js';
import { Access, CompletionFlag, CompletionOpcode, Status } from '../rings/layout.js';
import { MEMORY_GONE, ScatterList } from '../scatter-list.js';
import type { RoceCounters } from './counters.js';
import { Outcome, type PacketWriter, type Path, packetCount } from './packet-writer.js';
import { ReadResponses } from './read-responses.js';

const { FIRST, LAST, SEND, WRITE, READ, IMMEDIATE, INVALIDATE } = Trait;
const NONE = -1;
/** An ACK further back than this would soon look like one from the future. */
const MAX_ACK_LAG = 1 << 22;

const claim: Claim = { key: 0, addressHigh: 0, addressLow: 0, length: 0 };

/** The receiving half of a reliable connection. It owes at most one ACK or NAK, which leaves in the QP's next turn. */
export class Responder {
  private expectedPsn: number;
  /** The newest request that is no read. An ACK for a read's PSN could make Linux complete it without its data. */
  private ackPsn: number;
  private msn = 0;
  /** The syndrome that is owed, or NONE. */
  private owed = NONE;
  /** From a NAK until the expected packet comes, all others are dropped in silence. */
  private gapReported = false;
  private lastDroppedPsn = 0;
  /** The NAK that ended the connection. It is repeated, in case it was lost. */
  private fatalSyndrome = NONE;
  private isHalted = false;
  private hasHeard = false;
  /** SEND or WRITE between a message's first packet and its last, else 0. */
  private operation = 0;
  private offset = 0;
  private readonly target = new ScatterList();
  private readonly reads: ReadResponses;
  private readonly memory: MemoryTable;

  constructor(
    private readonly qp: EngineQueuePair,
    private readonly path: Path,
    private readonly writer: PacketWriter,
    private readonly counters: RoceCounters,
  ) {
    this.expectedPsn = qp.settings.receivePsn;
    this.ackPsn = (this.expectedPsn - 1) & MASK_24;
    this.reads = new ReadResponses(path, writer);
    this.memory = qp.adapter.memory;
  }

  handleRequest(headers: RoceHeaders, packet: Buffer): void {
    const distance = psnDistance(headers.psn, this.expectedPsn);
    if (this.isHalted) {
      this.answerWhileHalted(distance, headers);
    } else if (distance === 0) {
      if (!this.hasHeard) {
        this.hasHeard = true;
        this.qp.noteFirstPacket();
      }
      this.execute(headers, packet);
    } else if (distance < 0) {
      this.counters.duplicateRequests++;
      if (headers.traits & READ) this.repeatRead(headers, distance);
      else if (this.owed === NONE) this.owe(Syndrome.ACK);
    } else {
      this.counters.outOfSequenceRequests++;
      this.lastDroppedPsn = headers.psn;
      if (!this.gapReported) this.owe(Syndrome.SEQUENCE_ERROR);
      this.gapReported = true;
    }
  }

  /** Returns whether more is due. */
  transmit(): boolean {
    const { reads } = this;
    if (reads.count > 0) {
      if (reads.transmit() === Outcome.MEMORY_GONE) this.abandonRead();
      // Answers leave in the order of their requests.
      if (reads.count > 0) return true;
    }
    return this.owed !== NONE && !this.sendOwed();
  }

  /** Sends what it owes at once, since a disconnect may follow. */
  halt(): void {
    this.isHalted = true;
    this.reads.clear();
    if (this.owed !== NONE && !this.sendOwed()) this.qp.wake();
  }

  private execute(headers: RoceHeaders, packet: Buffer): void {
    const { traits, payloadBytes } = headers;
    const { mtu } = this.path;
    const operation = traits & (SEND | WRITE | READ);
    if (this.operation !== (traits & FIRST ? 0 : operation)) {
      this.refuseInvalid(`got opcode ${headers.opcode} ${this.operation ? 'inside another' : 'outside any'} message`);
    } else if (traits & LAST ? payloadBytes > mtu : payloadBytes !== mtu) {
      this.refuseInvalid(`got a packet of ${payloadBytes} bytes that does not fit its path MTU of ${mtu}`);
    } else if (operation === READ) {
      this.startRead(headers);
    } else {
      if (traits & FIRST) this.offset = 0;
      if (!(operation === SEND ? this.placeSend(headers, packet) : this.placeWrite(headers, packet))) return;
      this.operation = traits & LAST ? 0 : operation;
      if (traits & LAST) this.countMessage();
      this.ackPsn = headers.psn;
      this.accept(1);
      if (headers.ackRequest && this.owed === NONE) this.owe(Syndrome.ACK);
    }
  }

  private countMessage(): void {
    this.msn = (this.msn + 1) & MASK_24;
    this.qp.completedWork++;
  }

  private placeSend(headers: RoceHeaders, packet: Buffer): boolean {
    const { traits, payloadBytes } = headers;
    const { receive } = this.qp;
    if (traits & FIRST && !this.takeReceive(headers)) return false;
    if (receive.refusal !== undefined) {
      return this.refuse(
        Syndrome.REMOTE_OPERATION_ERROR,
        Status.LOC_PROT_ERR,
        `cannot use its next receive: ${receive.refusal}`,
      );
    }
    if (this.offset + payloadBytes > receive.data.length) {
      const size = `${traits & LAST ? '' : 'more than '}${this.offset + payloadBytes}`;
      const problem = `got a message of ${size} bytes, but its next receive holds ${receive.data.length}`;
      return this.refuse(Syndrome.INVALID_REQUEST, Status.LOC_LEN_ERR, problem);
    }
    if (!receive.data.scatter(this.offset, packet, headers.payloadStart, payloadBytes, (traits & LAST) !== 0)) {
      return this.refuse(
        Syndrome.REMOTE_OPERATION_ERROR,
        Status.LOC_PROT_ERR,
        `could not fill a receive: ${MEMORY_GONE}`,
      );
    }
    this.offset += payloadBytes;
    if (traits & INVALIDATE) {
      const refusal = this.memory.invalidate(this.qp, headers.extra);
      if (refusal !== undefined) return this.refuseAccess(`refused to invalidate a key for its peer: ${refusal}`);
    }
    if (traits & LAST) this.completeReceive(CompletionOpcode.RECEIVE, headers);
    return true;
  }

  private placeWrite(headers: RoceHeaders, packet: Buffer): boolean {
    const { traits, payloadBytes } = headers;
    const { target } = this;
    if (traits & FIRST) {
      if (!this.qp.settings.access.remoteWrite)
        return this.refuseInvalid('got a write, but does not allow remote writes');
      target.clear();
      const refusal = this.claim(target, headers, Access.REMOTE_WRITE);
      if (refusal !== undefined) return this.refuseAccess(`refused a write: ${refusal}`);
    }
    const end = this.offset + payloadBytes;
    if (traits & LAST ? end !== target.length : end >= target.length) {
      return this.refuseInvalid(`got a write whose packets do not add up to its ${target.length} bytes`);
    }
    if (traits & IMMEDIATE && !this.takeReceive(headers)) return false;
    if (!target.scatter(this.offset, packet, headers.payloadStart, payloadBytes, (traits & LAST) !== 0)) {
      return this.refuseAccess(`refused the rest of a write: ${MEMORY_GONE}`);
    }
    this.offset = end;
    if (traits & IMMEDIATE) this.completeReceive(CompletionOpcode.RECEIVE_WRITE, headers);
    return true;
  }

  private startRead(headers: RoceHeaders): void {
    const { access, responderResources } = this.qp.settings;
    if (!access.remoteRead || responderResources === 0) {
      this.refuseInvalid(
        `got a read, but ${access.remoteRead ? 'has no responder resources' : 'does not allow remote reads'}`,
      );
    } else if (this.reads.count >= 2 * LIMITS.maxReadDepth) {
      // The agreed depth is not enforced, because Linux rounds it up.
      this.refuseInvalid(`got more than ${LIMITS.maxReadDepth} reads at once`);
    } else {
      const refusal = this.queueRead(headers, false);
      if (refusal !== undefined) return void this.refuseAccess(`refused a read: ${refusal}`);
      this.accept(packetCount(headers.messageBytes, this.path.mtu));
      if (psnDistance(this.expectedPsn, this.ackPsn) >>> 0 > MAX_ACK_LAG)
        this.ackPsn = (this.expectedPsn - MAX_ACK_LAG) & MASK_24;
    }
  }

  /** The memory is read again. A repeat may be an old copy whose key has rightly gone, so a refusal is no error. */
  private repeatRead(headers: RoceHeaders, distance: number): void {
    const isBehind = distance + packetCount(headers.messageBytes, this.path.mtu) <= 0;
    const hasRoom = this.reads.count < LIMITS.maxReadDepth && !this.reads.isWaiting(headers.psn);
    if (isBehind && hasRoom && this.qp.settings.access.remoteRead) this.queueRead(headers, true);
  }

  private queueRead(headers: RoceHeaders, isRepeat: boolean): string | undefined {
    const read = this.reads.prepare();
    const refusal = this.claim(read.data, headers, Access.REMOTE_READ);
    if (refusal !== undefined) return refusal;
    if (!isRepeat) this.countMessage();
    read.psn = headers.psn;
    read.msn = this.msn;
    read.isRepeat = isRepeat;
    this.reads.add();
    this.qp.wake();
    return undefined;
  }

  private abandonRead(): void {
    const { psn, isRepeat } = this.reads.oldest!;
    this.reads.dropOldest();
    if (isRepeat) return;
    this.reads.clear();
    this.expectedPsn = psn;
    this.ackPsn = (psn - 1) & MASK_24;
    this.refuseAccess(`refused the rest of a read: ${MEMORY_GONE}`);
  }

  private claim(list: ScatterList, headers: RoceHeaders, right: number): string | undefined {
    if (headers.messageBytes > LIMITS.maxMessageBytes)
      return `${headers.messageBytes} bytes are more than a message holds`;
    claim.key = headers.remoteKey;
    claim.addressHigh = headers.addressHigh;
    claim.addressLow = headers.addressLow;
    claim.length = headers.messageBytes;
    return list.addClaim(this.memory, this.qp, claim, right);
  }

  private takeReceive(headers: RoceHeaders): boolean {
    if (this.qp.takeReceive()) return true;
    this.lastDroppedPsn = headers.psn;
    this.gapReported = true;
    this.owe(Syndrome.RNR_NAK | this.qp.settings.minRnrTimer);
    return false;
  }

  private completeReceive(opcode: number, { traits, extra, solicited }: RoceHeaders): void {
    const { receive } = this.qp;
    receive.completionOpcode = opcode;
    receive.byteLength = this.offset;
    if (traits & (IMMEDIATE | INVALIDATE)) {
      receive.completionFlags = traits & IMMEDIATE ? CompletionFlag.IMMEDIATE : CompletionFlag.INVALIDATED;
      receive.extra = extra;
    }
    this.qp.completeReceive(solicited);
  }

  private accept(psns: number): void {
    this.expectedPsn = (this.expectedPsn + psns) & MASK_24;
    this.gapReported = false;
    if (this.owed <= Syndrome.ACK) return;
    // The missing packet came before its NAK left. The NAK still stands for those dropped meanwhile.
    this.gapReported = psnDistance(this.lastDroppedPsn, this.expectedPsn) >= 0;
    this.owed = this.gapReported ? Syndrome.SEQUENCE_ERROR : Syndrome.ACK;
  }

  private owe(syndrome: number): void {
    this.owed = syndrome;
    this.qp.wake();
  }

  private sendOwed(): boolean {
    const { owed, counters } = this;
    const headers = this.writer.begin(
      this.path,
      Opcode.ACKNOWLEDGE,
      owed === Syndrome.ACK ? this.ackPsn : this.expectedPsn,
    );
    headers.syndrome = owed;
    headers.msn = this.msn;
    if (this.writer.send(this.path) !== Outcome.SENT) return false;
    if (owed === Syndrome.SEQUENCE_ERROR) counters.sequenceNaksSent++;
    else if ((owed & ~0x1f) === Syndrome.RNR_NAK) counters.rnrNaksSent++;
    this.owed = NONE;
    return true;
  }

  /** The peer may have missed our last answer, and should not take a finished request for a failed one. */
  private answerWhileHalted(distance: number, headers: RoceHeaders): void {
    if (distance < 0) this.counters.duplicateRequests++;
    if (distance > 0 || !headers.ackRequest) return;
    this.owed =
      this.fatalSyndrome !== NONE ? this.fatalSyndrome : distance < 0 && !(headers.traits & READ) ? Syndrome.ACK : NONE;
    if (this.owed !== NONE) this.sendOwed();
  }

  private refuseInvalid(problem: string): false {
    return this.refuse(Syndrome.INVALID_REQUEST, Status.REM_INV_REQ_ERR, problem);
  }

  private refuseAccess(problem: string): false {
    return this.refuse(Syndrome.REMOTE_ACCESS_ERROR, Status.LOC_ACCESS_ERR, problem);
  }

  private refuse(syndrome: number, status: number, problem: string): false {
    // Earlier reads were in order, and get one more turn to be answered.
    this.reads.transmit();
    this.fatalSyndrome = syndrome;
    this.owed = syndrome;
    this.qp.failReceive(status, problem, syndrome === Syndrome.REMOTE_ACCESS_ERROR ? 'QP_ACCESS_ERR' : 'QP_REQ_ERR');
    return false;
  }
}
