import type { DatagramLink } from '../../link/datagram-link.js';
import { PATH_MTUS } from '../../verbs/queue-pair.js';
import {
  About,
  CM_QUEUE_KEY,
  type CmMessage,
  type ConnectionMessage,
  decodeCm,
  decodeGid,
  decodeIpHeader,
  encodeCm,
  MAD_BYTES,
  RejectReason,
  TCP_PORT_SPACE,
} from '../../wire/cm.js';
import type { IpAddress } from '../../wire/ip-address.js';
import { MANAGEMENT_QP, MASK_24, Opcode, ROCE_PORT } from '../../wire/roce.js';
import type { Adapter } from '../adapter.js';
import type { Alarms } from '../alarms.js';
import type { ConnectOffer, Handshake, Lane, PortBinding } from '../transport.js';
import { guidFor, pathMtuFor, routeTo } from './addressing.js';
import { replacedError } from './cm-errors.js';
import { CmHandshake, type HandshakeHost } from './cm-handshake.js';
import { LookupService } from './lookup-service.js';
import type { PacketWriter } from './packet-writer.js';
import { PortTable } from './port-table.js';

/** Ended connections that are remembered, so that a late copy of a request does not start another. */
const MAX_REMEMBERED = 4096;
/** The least that headers take, over IPv4: a peer's MTU is refused only if it cannot fit at all. */
const MIN_HEADER_BYTES = 64;

interface Listener {
  readonly backlog: number;
  readonly lane: Lane | undefined;
  /** Its requests that are neither established nor ended. */
  readonly pending: Set<CmHandshake>;
  onRequest(handshake: Handshake): void;
}

const NO_BYTES = Buffer.alloc(0);
const keyOf = (peer: IpAddress, id: number): string => `${peer}/${id}`;

/** The InfiniBand connection manager on QP 1, as rdma_cm uses it: its listeners, and which message is whose. */
export class CmService implements HandshakeHost {
  readonly address: IpAddress;
  readonly guid: Buffer;
  readonly alarms: Alarms;
  readonly isPortable: boolean;
  readonly random: () => number;
  readonly lookups = new LookupService(this);
  private readonly listeners = new PortTable<Listener>(this);
  private readonly byLocalId = new Map<number, CmHandshake>();
  private readonly byRemoteId = new Map<string, CmHandshake>();
  private readonly byPeerQp = new Map<string, CmHandshake>();
  private readonly disconnecting = new Set<CmHandshake>();
  /** By remote id; with the rejection to repeat, if there was one. */
  private readonly ended = new Map<string, CmMessage | undefined>();
  private psn = 0;

  constructor(
    adapter: Adapter,
    private readonly link: DatagramLink,
    private readonly writerFor: (lane: Lane | undefined) => PacketWriter,
  ) {
    this.address = link.address;
    this.guid = guidFor(link.address);
    this.alarms = adapter.alarms;
    this.isPortable = link.sourcePort !== ROCE_PORT;
    this.random = adapter.random;
  }

  get isDisconnecting(): boolean {
    return this.disconnecting.size > 0;
  }

  listen(wantedPort: number, backlog: number, onRequest: Listener['onRequest'], lane: Lane | undefined): PortBinding {
    return this.listeners.bind(wantedPort, { backlog, lane, pending: new Set(), onRequest });
  }

  connect(peer: IpAddress, port: number, offer: ConnectOffer, lane: Lane | undefined): Handshake {
    const { mtu } = routeTo(this.link, peer);
    const handshake = new CmHandshake(this, peer, port, offer.localPort || this.listeners.freePort(), lane);
    handshake.sendRequest(offer, PATH_MTUS.indexOf(mtu) + 1);
    return handshake;
  }

  /** Returns false if it is no message of the connection manager's. */
  handleMad(mad: Buffer, peer: IpAddress): boolean {
    const message = decodeCm(mad);
    if (message === undefined) return false;
    if (message.kind === 'lookup' || message.kind === 'answer') {
      this.lookups.handle(message, peer);
      return true;
    }
    if (message.kind === 'request') {
      this.handleRequest(message, peer);
      return true;
    }
    const { transactionId, localId: remoteId, remoteId: localId } = message;
    const found = this.find(message, peer);
    found?.handle(message);
    if (message.kind === 'disconnect')
      this.send(peer, { kind: 'disconnected', transactionId, localId, remoteId }, found?.lane);
    if (message.kind === 'reply' && !found && !this.ended.has(keyOf(peer, remoteId))) {
      this.reject(peer, message, localId, About.REPLY, RejectReason.INVALID_COMMUNICATION_ID);
    }
    return true;
  }

  laneOf(mad: Buffer, peer: IpAddress): Lane | undefined {
    const message = decodeCm(mad);
    if (message === undefined) return undefined;
    if (message.kind === 'lookup' || message.kind === 'answer') return this.lookups.laneOf(message);
    return (message.kind === 'request' ? this.listeners.get(message.port) : this.find(message, peer))?.lane;
  }

  noteUndelivered(peer: IpAddress, code: string): void {
    this.lookups.noteUndelivered(peer, code);
    for (const handshake of this.byLocalId.values())
      if (handshake.peerAddress.equals(peer)) handshake.noteUndelivered(code);
  }

  send(peer: IpAddress, message: CmMessage, lane?: Lane): void {
    const mad = encodeCm(message);
    const path = { peer, peerQp: MANAGEMENT_QP, mtu: MAD_BYTES };
    this.psn = (this.psn + 1) & MASK_24;
    const writer = this.writerFor(lane);
    const headers = writer.begin(path, Opcode.UD_SEND_ONLY, this.psn);
    headers.queueKey = CM_QUEUE_KEY;
    headers.sourceQp = MANAGEMENT_QP;
    writer.send(path, { gather: (_, packet, at) => mad.copy(packet, at) > 0 }, 0, MAD_BYTES);
  }

  assignId(handshake: CmHandshake): void {
    this.byLocalId.delete(handshake.localId);
    do handshake.localId = this.random();
    while (handshake.localId === 0 || this.byLocalId.has(handshake.localId));
    this.byLocalId.set(handshake.localId, handshake);
  }

  notePeerQp(handshake: CmHandshake): void {
    const { peerAddress, peerQpNumber, remoteId } = handshake;
    this.byPeerQp.get(keyOf(peerAddress, peerQpNumber))?.end(replacedError(handshake.peer));
    this.byPeerQp.set(keyOf(peerAddress, peerQpNumber), handshake);
    this.byRemoteId.set(keyOf(peerAddress, remoteId), handshake);
  }

  noteChange(handshake: CmHandshake, rejection?: CmMessage): void {
    const { state, peerAddress } = handshake;
    if (state === 'established' || state === 'ended')
      this.listeners.get(handshake.localPort)?.pending.delete(handshake);
    if (state === 'disconnecting') this.disconnecting.add(handshake);
    if (state !== 'ended') return;
    this.disconnecting.delete(handshake);
    this.byLocalId.delete(handshake.localId);
    const remoteKey = keyOf(peerAddress, handshake.remoteId);
    if (this.byRemoteId.get(remoteKey) !== handshake) return;
    this.byRemoteId.delete(remoteKey);
    this.byPeerQp.delete(keyOf(peerAddress, handshake.peerQpNumber));
    this.ended.set(remoteKey, rejection);
    if (this.ended.size > MAX_REMEMBERED) this.ended.delete(this.ended.keys().next().value!);
  }

  private find(
    { localId: remoteId, remoteId: localId }: Exclude<ConnectionMessage, { kind: 'request' }>,
    peer: IpAddress,
  ): CmHandshake | undefined {
    // A peer that gives up before our reply cannot name our id.
    const found = localId === 0 ? this.byRemoteId.get(keyOf(peer, remoteId)) : this.byLocalId.get(localId);
    return found?.peerAddress.equals(peer) && (found.state === 'requesting' || found.remoteId === remoteId)
      ? found
      : undefined;
  }

  private handleRequest(request: CmMessage<'request'>, peer: IpAddress): void {
    const key = keyOf(peer, request.localId);
    const known = this.byRemoteId.get(key);
    if (known !== undefined) return known.handle(request);
    if (this.ended.has(key)) {
      const rejection = this.ended.get(key);
      if (rejection !== undefined) this.send(peer, rejection);
      return;
    }
    const refuse = (reason: number): void => this.reject(peer, request, 0, About.REQUEST, reason);
    const isTcpSpace = request.serviceIdHigh === 0 && request.portSpace === TCP_PORT_SPACE;
    const listener = isTcpSpace ? this.listeners.get(request.port) : undefined;
    if (listener === undefined) return refuse(RejectReason.INVALID_SERVICE_ID);
    if (request.transportType !== 0) return refuse(RejectReason.INVALID_TRANSPORT);
    if (!decodeGid(request.remoteGid).equals(this.address) || !decodeGid(request.localGid).equals(peer)) {
      return refuse(RejectReason.INVALID_GID);
    }
    if (!this.carries(peer, PATH_MTUS[request.mtuCode - 1])) return refuse(RejectReason.INVALID_MTU);
    const header = decodeIpHeader(request.privateData);
    if (header === undefined) return refuse(RejectReason.CONSUMER);
    // As on Linux, a request beyond the backlog gets no answer, and so is sent again.
    if (listener.pending.size >= listener.backlog) return;

    const handshake = new CmHandshake(this, peer, header.sourcePort, request.port, listener.lane);
    listener.pending.add(handshake);
    handshake.takeRequest(request, header.privateData);
    listener.onRequest(handshake);
  }

  private carries(peer: IpAddress, pathMtu: number | undefined): boolean {
    try {
      return pathMtu !== undefined && pathMtu <= pathMtuFor(this.link.mtuTo(peer), MIN_HEADER_BYTES);
    } catch {
      return false;
    }
  }

  private reject(
    peer: IpAddress,
    { transactionId, localId: remoteId }: ConnectionMessage,
    localId: number,
    about: number,
    reason: number,
  ): void {
    this.send(peer, {
      kind: 'reject',
      transactionId,
      localId,
      remoteId,
      about,
      reason,
      infoBytes: 0,
      info: NO_BYTES,
      privateData: NO_BYTES,
    });
  }
}
