import type { VerblineError } from '../../errors.js';
import { noRouteError } from '../../verbs/explanations.js';
import type { Endpoint, QueuePairAttributes } from '../../verbs/index.js';
import { PATH_MTUS } from '../../verbs/queue-pair.js';
import { About, type CmMessage, encodeGid, encodeIpHeader, RejectReason, TCP_PORT_SPACE } from '../../wire/cm.js';
import type { IpAddress } from '../../wire/ip-address.js';
import { MASK_24, timeoutMs } from '../../wire/roce.js';
import type { Alarm, Alarms } from '../alarms.js';
import { LIMITS } from '../limits.js';
import type { ConnectOffer, Handshake, HandshakeListener, Lane, LocalOffer, Offer } from '../transport.js';
import { noDeviceError, rejectedError, timeoutError } from './cm-errors.js';

export interface HandshakeHost {
  readonly address: IpAddress;
  readonly guid: Buffer;
  readonly alarms: Alarms;
  readonly isPortable: boolean;
  random(): number;
  send(peer: IpAddress, message: CmMessage, lane: Lane | undefined): void;
  /** Gives the handshake a new `localId`, by which its messages find it. */
  assignId(handshake: CmHandshake): void;
  /** The peer's QP number is now known. */
  notePeerQp(handshake: CmHandshake): void;
  noteChange(handshake: CmHandshake, rejection?: CmMessage): void;
}

type State = 'requesting' | 'replied' | 'offered' | 'accepting' | 'established' | 'disconnecting' | 'ended';

/** A message is sent again after the first time, then after twice as long, and so on until the last. */
export const CONNECT_PATIENCE = { firstMs: 250, totalMs: 10_000 };
const DISCONNECT_PATIENCE = { firstMs: 100, totalMs: 1500 };
export const SLOWEST_RESEND_MS = 1000;
/** How long a program may take to answer a request, at either end; the code is about 69 s. */
const DECISION_TIMEOUT_CODE = 24;
/** What we tell the peer: about a second for each of its 15 tries. */
const CM_TIMEOUT_CODE = 18;
const MAX_CM_RETRIES = 15;
/** 0.64 ms. Linux's 655 ms would make every late receive a long stall. */
const RNR_TIMER_CODE = 12;
const TARGET_ACK_DELAY_CODE = 15;
const PERMISSIVE_LID = 0xffff;
const HOP_LIMIT = 64;
const NO_BYTES = Buffer.alloc(0);

/** One connection's state in the InfiniBand connection manager, on either side. */
export class CmHandshake implements Handshake {
  listener: HandshakeListener | undefined;
  peerOffer: Offer = { privateData: NO_BYTES, responderResources: 0, initiatorDepth: 0 };
  readonly peer: Endpoint;
  state: State = 'requesting';
  localId = 0;
  remoteId = 0;
  peerQpNumber = 0;
  /** Ours or the peer's. It sets the path for both. */
  private request!: CmMessage<'request'>;
  private peerPsn = 0;
  private rnrRetryCount = 0;
  private readonly startingPsn: number;
  private readonly alarm: Alarm;
  private repeated: CmMessage | undefined;
  private resendMs = 0;
  private waitingSinceMs = 0;
  private giveUpAtMs = 0;

  constructor(
    private readonly host: HandshakeHost,
    readonly peerAddress: IpAddress,
    peerPort: number,
    readonly localPort: number,
    readonly lane: Lane | undefined,
  ) {
    this.peer = { address: `${peerAddress}`, port: peerPort };
    this.startingPsn = host.random() & MASK_24;
    this.alarm = host.alarms.create(() => this.onAlarm());
    host.assignId(this);
  }

  /** Starts the connecting side. */
  sendRequest({ privateData, timeout, ...offer }: ConnectOffer, mtuCode: number): void {
    const { host, peerAddress } = this;
    this.request = {
      kind: 'request',
      transactionId: this.newTransactionId(),
      ...offer,
      localId: this.localId,
      serviceIdHigh: 0,
      portSpace: TCP_PORT_SPACE,
      port: this.peer.port,
      remoteCmTimeout: CM_TIMEOUT_CODE,
      localCmTimeout: CM_TIMEOUT_CODE,
      maxCmRetries: MAX_CM_RETRIES,
      transportType: 0,
      startingPsn: this.startingPsn,
      partitionKey: 0xffff,
      mtuCode,
      localLid: PERMISSIVE_LID,
      remoteLid: PERMISSIVE_LID,
      hopLimit: HOP_LIMIT,
      ackTimeout: timeout,
      guid: host.guid,
      localGid: encodeGid(host.address),
      remoteGid: encodeGid(peerAddress),
      privateData: encodeIpHeader({
        source: host.address,
        sourcePort: this.localPort,
        destination: peerAddress,
        privateData,
      }),
    };
    this.sendUntilAnswered(this.request, CONNECT_PATIENCE);
  }

  /** Starts the accepting side. */
  takeRequest(request: CmMessage<'request'>, privateData: Buffer): void {
    this.request = request;
    this.learnPeer(request, privateData);
    this.enter('offered');
    this.waitFor(timeoutMs(DECISION_TIMEOUT_CODE));
  }

  attributes({
    responderResources,
    initiatorDepth,
  }: Omit<Offer, 'privateData'>): Record<'RTR' | 'RTS', QueuePairAttributes> {
    const { mtuCode, ackTimeout, retryCount } = this.request;
    return {
      // Each side announces the first PSN that it expects, not the first that it sends.
      RTR: {
        state: 'RTR',
        access: { remoteWrite: true, remoteRead: responderResources > 0, remoteAtomic: responderResources > 0 },
        peerAddress: this.peer.address,
        peerQpNumber: this.peerQpNumber,
        pathMtu: PATH_MTUS[mtuCode - 1],
        receivePsn: this.startingPsn,
        responderResources,
        minRnrTimer: RNR_TIMER_CODE,
      },
      RTS: {
        state: 'RTS',
        sendPsn: this.peerPsn,
        timeout: ackTimeout,
        retryCount,
        rnrRetryCount: this.rnrRetryCount,
        initiatorDepth,
      },
    };
  }

  accept(offer: LocalOffer): void {
    if (this.state !== 'offered') return;
    this.enter('accepting');
    const fields = { startingPsn: this.startingPsn, targetAckDelay: TARGET_ACK_DELAY_CODE, guid: this.host.guid };
    this.sendUntilAnswered({ kind: 'reply', ...this.identity(), ...offer, ...fields }, CONNECT_PATIENCE);
  }

  reject(privateData: Buffer, reason: number = RejectReason.CONSUMER): void {
    if (this.state === 'offered') this.refuse(About.REQUEST, reason, undefined, privateData);
    else if (this.state === 'replied') this.refuse(About.REPLY, reason, undefined, privateData);
  }

  confirm(): void {
    if (this.state !== 'replied') return;
    this.enter('established');
    this.send({ kind: 'ready', ...this.identity() });
  }

  noteTraffic(): void {
    if (this.state !== 'accepting') return;
    this.enter('established');
    this.listener?.onEstablished();
  }

  close(): void {
    if (this.state === 'established') {
      this.enter('disconnecting');
      const identity = { ...this.identity(), transactionId: this.newTransactionId() };
      this.sendUntilAnswered(
        { kind: 'disconnect', ...identity, remoteQpNumber: this.peerQpNumber },
        DISCONNECT_PATIENCE,
      );
    } else if (this.state === 'requesting') {
      this.refuse(About.OTHER, RejectReason.TIMEOUT, undefined);
    } else if (this.state === 'accepting') {
      this.refuse(About.OTHER, RejectReason.CONSUMER, undefined);
    } else {
      this.reject(NO_BYTES);
    }
  }

  /** For a message that names this connection and comes from its peer. */
  handle(message: CmMessage): void {
    switch (message.kind) {
      case 'request':
        if (this.repeated?.kind === 'reply') this.send(this.repeated);
        if (this.state !== 'offered') break;
        this.send({ kind: 'wait', ...this.identity(), about: About.REQUEST, serviceTimeout: DECISION_TIMEOUT_CODE });
        break;
      case 'wait':
        if (this.state === 'requesting' || this.state === 'accepting') {
          this.giveUpAtMs =
            this.waitingSinceMs +
            CONNECT_PATIENCE.totalMs +
            timeoutMs(Math.min(message.serviceTimeout, DECISION_TIMEOUT_CODE));
        }
        break;
      case 'reply':
        if (this.state === 'established') this.send({ kind: 'ready', ...this.identity() });
        if (this.state !== 'requesting') break;
        this.learnPeer(message, message.privateData);
        this.enter('replied');
        this.listener?.onReply();
        break;
      case 'ready':
        this.noteTraffic();
        break;
      case 'reject':
        this.onRejected(message);
        break;
      case 'disconnect':
        // It proves that the peer had our reply, even if its confirmation was lost.
        this.noteTraffic();
        this.end(undefined);
        break;
      case 'disconnected':
        if (this.state === 'disconnecting') this.end(undefined);
    }
  }

  noteUndelivered(code: string): void {
    if (this.state === 'disconnecting') this.end(undefined);
    if (this.state !== 'requesting' && this.state !== 'accepting') return;
    if (code === 'ECONNREFUSED') this.end(noDeviceError(this.peer));
    else if (code !== 'EMSGSIZE') this.end(noRouteError(`${this.host.address}`, this.peer.address, code));
  }

  end(error: VerblineError | undefined, rejection?: CmMessage): void {
    if (this.state === 'ended') return;
    this.enter('ended', rejection);
    this.listener?.onEnded(error);
  }

  private onRejected({ reason, privateData }: CmMessage<'reject'>): void {
    if (this.state === 'requesting' && reason === RejectReason.INVALID_MTU && this.request.mtuCode > 1) {
      // A reply cannot lower the MTU, so ask again, as a new connection.
      this.host.assignId(this);
      this.request = { ...this.request, localId: this.localId, mtuCode: this.request.mtuCode - 1 };
      this.sendUntilAnswered(this.request, CONNECT_PATIENCE);
    } else {
      this.end(this.state === 'disconnecting' ? undefined : rejectedError(this.peer, reason, privateData));
    }
  }

  private learnPeer(message: CmMessage<'request' | 'reply'>, privateData: Buffer): void {
    this.remoteId = message.localId;
    this.peerQpNumber = message.qpNumber;
    this.peerPsn = message.startingPsn;
    // This count is the peer's wish for our QP, and its two depths are ours crossed.
    this.rnrRetryCount = message.rnrRetryCount;
    this.peerOffer = {
      privateData,
      responderResources: Math.min(message.initiatorDepth, LIMITS.maxReadDepth),
      initiatorDepth: Math.min(message.responderResources, LIMITS.maxReadDepth),
    };
    this.host.notePeerQp(this);
  }

  private refuse(
    about: number,
    reason: number,
    error: VerblineError | undefined,
    privateData: Buffer = NO_BYTES,
  ): void {
    // A peer whose id we never learnt finds the connection by our GUID.
    const info = reason === RejectReason.TIMEOUT ? this.host.guid : NO_BYTES;
    const rejection: CmMessage = {
      kind: 'reject',
      ...this.identity(),
      about,
      reason,
      info,
      infoBytes: info.length,
      privateData,
    };
    this.send(rejection);
    this.end(error, rejection);
  }

  private enter(state: State, rejection?: CmMessage): void {
    this.state = state;
    this.repeated = undefined;
    this.alarm.cancel();
    this.host.noteChange(this, rejection);
  }

  private sendUntilAnswered(message: CmMessage, { firstMs, totalMs }: typeof CONNECT_PATIENCE): void {
    this.send(message);
    this.repeated = message;
    this.resendMs = firstMs;
    this.waitFor(totalMs);
    this.alarm.set(firstMs);
  }

  private waitFor(totalMs: number): void {
    this.waitingSinceMs = this.host.alarms.now;
    this.giveUpAtMs = this.waitingSinceMs + totalMs;
    this.alarm.set(totalMs);
  }

  private onAlarm(): void {
    const { now } = this.host.alarms;
    if (now < this.giveUpAtMs && this.repeated !== undefined) {
      this.send(this.repeated);
      this.resendMs = Math.min(SLOWEST_RESEND_MS, this.resendMs * 2);
      this.alarm.ringBy(Math.min(now + this.resendMs, this.giveUpAtMs));
    } else if (this.state === 'disconnecting') {
      this.end(undefined);
    } else {
      this.refuse(
        About.OTHER,
        RejectReason.TIMEOUT,
        timeoutError(this.peer, now - this.waitingSinceMs, this.host.isPortable),
      );
    }
  }

  private identity(): { transactionId: bigint; localId: number; remoteId: number } {
    return { transactionId: this.request.transactionId, localId: this.localId, remoteId: this.remoteId };
  }

  private newTransactionId(): bigint {
    return (BigInt(this.host.random()) << 32n) | BigInt(this.localId);
  }

  private send(message: CmMessage): void {
    this.host.send(this.peerAddress, message, this.lane);
  }
}
