// A reliable connection's handshake, as rdma_cm's events. The program's library moves the QP, not we.
import type { Alarm } from '../../engine/alarms.js';
import type { Handshake, HandshakeListener, LocalOffer, Offer } from '../../engine/transport.js';
import type { VerblineError } from '../../errors.js';
import type { QueuePairAttributes } from '../../verbs/index.js';
import { RejectReason } from '../../wire/cm.js';
import { CommandError } from '../command-error.js';
import { CONNECTION_PARAMETERS, type ConnectionParameters, EventType, statusOf, withLength } from './abi.js';
import type { CmId } from './cm-id.js';
import { type Exchange, nothingToAnswer, privateDataOf, refusalData } from './exchange.js';

const PRIVATE_BYTES = { request: 56, reply: 196, reject: 148 };
const MAX_RETRIES = 7;
const TIME_WAIT_MS = 500;

type Phase = 'requesting' | 'replied' | 'offered' | 'accepting' | 'established' | 'disconnected' | 'failed';

function offerOf(parameters: ConnectionParameters, maxPrivateBytes: number): LocalOffer {
  const { qpNumber, responderResources, initiatorDepth, rnrRetryCount } = parameters;
  const privateData = privateDataOf(parameters, maxPrivateBytes);
  return {
    qpNumber,
    responderResources,
    initiatorDepth,
    privateData,
    rnrRetryCount: Math.min(rnrRetryCount, MAX_RETRIES),
  };
}

export class Connection implements Exchange, HandshakeListener {
  private hasDisconnected = false;
  private timeWait: Alarm | undefined;

  static request(id: CmId, parameters: ConnectionParameters): Connection {
    const offer = {
      ...offerOf(parameters, PRIVATE_BYTES.request),
      retryCount: Math.min(parameters.retryCount, MAX_RETRIES),
      timeout: id.pathTimeout,
      localPort: id.source!.port,
    };
    const handshake = id.device.transport.connect(id.peer!, id.destination!.port, offer, id.file.run.lane);
    return new Connection(id, handshake, 'requesting', offer);
  }

  static offered(id: CmId, handshake: Handshake): Connection {
    return new Connection(id, handshake, 'offered', handshake.peerOffer);
  }

  private constructor(
    private readonly id: CmId,
    private readonly handshake: Handshake,
    private phase: Phase,
    public depths: Omit<Offer, 'privateData'>,
  ) {
    handshake.listener = this;
  }

  get isOver(): boolean {
    return this.hasDisconnected || this.phase === 'disconnected' || this.phase === 'failed';
  }

  /** Undefined until the peer's QP is known, and after the end. */
  attributes(): Record<'RTR' | 'RTS', QueuePairAttributes> | undefined {
    return this.isOver || this.phase === 'requesting' ? undefined : this.handshake.attributes(this.depths);
  }

  /** What the peer's request or reply said. */
  peerParameters(): Buffer {
    const { privateData, ...depths } = this.handshake.peerOffer;
    const { RTR, RTS } = this.attributes()!;
    return CONNECTION_PARAMETERS.encode({
      ...depths,
      ...withLength(privateData),
      qpNumber: RTR.peerQpNumber,
      retryCount: this.phase === 'offered' ? RTS.retryCount : 0,
      rnrRetryCount: RTS.rnrRetryCount,
    });
  }

  /** On the connecting side, it confirms the reply. */
  accept(parameters: ConnectionParameters): void {
    if (this.phase === 'replied') {
      this.phase = 'established';
      this.handshake.confirm();
      return;
    }
    if (this.phase !== 'offered' || !parameters.isValid) throw nothingToAnswer();
    const offer = offerOf(parameters, PRIVATE_BYTES.reply);
    this.depths = offer;
    this.phase = 'accepting';
    this.handshake.accept(offer);
  }

  reject(privateData: Buffer, reason: number): void {
    if (this.phase !== 'offered' && this.phase !== 'replied') throw nothingToAnswer();
    const checked = privateDataOf(withLength(privateData), PRIVATE_BYTES.reject);
    this.phase = 'failed';
    this.handshake.reject(checked, reason);
  }

  /** The program's QP got a packet before the peer's confirmation came. */
  noteTraffic(): void {
    if (this.phase === 'established') throw new CommandError('EISCONN');
    if (this.phase !== 'accepting') throw new CommandError('EINVAL', 'The id has not accepted a connection.');
    this.handshake.noteTraffic();
  }

  /** As on Linux, it does nothing to a connection that was never established. */
  disconnect(): void {
    if (this.hasDisconnected || (this.phase !== 'established' && this.phase !== 'disconnected')) return;
    this.hasDisconnected = true;
    if (this.phase === 'established') this.handshake.close();
    else this.startTimeWait();
  }

  close(): void {
    this.timeWait?.cancel();
    this.handshake.listener = undefined;
    this.handshake.close();
  }

  onReply(): void {
    this.phase = 'replied';
    this.depths = this.handshake.peerOffer;
    this.id.pathMtu = this.attributes()!.RTR.pathMtu;
    this.id.report({ type: EventType.CONNECT_RESPONSE, parameters: this.peerParameters() });
  }

  onEstablished(): void {
    this.phase = 'established';
    this.id.report({ type: EventType.ESTABLISHED });
  }

  onEnded(error: VerblineError | undefined): void {
    if (this.phase === 'failed') return;
    if (error !== undefined && error.code !== 'RDMA_PEER_GONE') return this.reportFailure(error);
    this.phase = 'disconnected';
    this.id.report({ type: EventType.DISCONNECTED });
    if (this.hasDisconnected) this.startTimeWait();
  }

  private reportFailure({ code, facts, message }: VerblineError): void {
    this.phase = 'failed';
    // Linux's device is there before any program, where a peer's engine starts only with one.
    const reason =
      code === 'RDMA_NO_DEVICE_AT_PEER' ? RejectReason.INVALID_SERVICE_ID : (facts.reason as number | undefined);
    if (reason !== RejectReason.CONSUMER) {
      this.id.file.run.explain(
        `A connection ended in ${reason === undefined ? 'UNREACHABLE' : 'REJECTED'}. ${message}`,
      );
    }
    if (reason === undefined) return this.id.report({ type: EventType.UNREACHABLE, status: statusOf('ETIMEDOUT') });
    const parameters = CONNECTION_PARAMETERS.encode(refusalData(facts, PRIVATE_BYTES.reject));
    this.id.report({ type: EventType.REJECTED, status: reason, parameters });
  }

  private startTimeWait(): void {
    const { alarms } = this.id.device.engine.driver.adapter;
    this.timeWait = alarms.create(() => this.id.report({ type: EventType.TIMEWAIT_EXIT }));
    this.timeWait.set(TIME_WAIT_MS);
  }
}
